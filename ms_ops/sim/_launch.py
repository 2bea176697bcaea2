"""Starts the ranks, passes their output on, and ends them all when one fails."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

TIMED_OUT = 124

_RANK_SCRIPT = str(Path(__file__).resolve().with_name("_rank.py"))
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05
_TAIL_LINES = 40
_CLUSTER_SETTINGS = {
    "MS_WORKER_IP": "127.0.0.1",
    # Ranks sleep this many seconds between attempts to meet; the default is 3 to 5.
    "MS_RETRY_INTERVAL_LOWER": "1",
    "MS_RETRY_INTERVAL_UPPER": "1",
    "PYTHONUNBUFFERED": "1",
}


class _Process:
    """A rank, the scheduler or msrun. Without a log, its output goes straight to ours."""

    def __init__(self, name: str, scratch: Path, log: Path | None) -> None:
        self.label = name.replace("_", " ")
        self.status: int | None = None
        self.ended_by: int | None = None  # A signal.
        self._fatal_file = scratch / f"{name}.fatal"
        self._log = log
        self._forwarded = 0

    def forward(self, to_the_end: bool = False) -> None:
        if self._log is None or not self._log.exists():
            return
        with open(self._log, "rb") as log:
            log.seek(self._forwarded)
            fresh = log.read()
        if not to_the_end:
            fresh = fresh[: fresh.rfind(b"\n") + 1]
        self._forwarded += len(fresh)
        sys.stdout.buffer.writelines(b"[%s] %s\n" % (self.label.encode(), line) for line in fresh.splitlines())
        sys.stdout.buffer.flush()

    def failure(self) -> str:
        if self._fatal_file.exists():
            return "was stopped by the simulator"
        if self.ended_by == signal.SIGKILL:
            return "was ended by SIGKILL, which the system also sends when memory runs out"
        if self.ended_by:
            return f"was ended by signal {self.ended_by} ({signal.strsignal(self.ended_by)})"
        return f"failed with status {self.status}"

    def report(self, event: str) -> None:
        if self._log is not None and self._log.exists():
            tail = self._log.read_text(errors="replace").splitlines()[-_TAIL_LINES:]
            print(f"ms_ops.sim: {self.label} {event}. Its log ends:", *tail, sep="\n    ", file=sys.stderr)
        elif self.status is None or self.ended_by:
            print(f"ms_ops.sim: {self.label} {event}", file=sys.stderr)
        if self._fatal_file.exists():
            print(self._fatal_file.read_text(), end="", file=sys.stderr)


class Run:
    """One run of `python COMMAND...` on every card."""

    def __init__(self, cards: int, scratch: Path) -> None:
        self._scratch = scratch
        self._ranks = [
            _Process(f"rank_{rank}", scratch, scratch / f"worker_{rank}.log" if cards > 1 else None)
            for rank in range(cards)
        ]
        self._processes = {f"rank_{rank}": process for rank, process in enumerate(self._ranks)}
        for name in ("scheduler", "msrun"):
            self._processes[name] = _Process(name, scratch, scratch / f"{name}.log")
        self._signal: int | None = None

    def execute(self, command: list[str], environment: dict[str, str], timeout: float | None) -> int:
        """Returns the exit status for the launcher. No process of the run outlives this call."""
        # Orphans are handed to this process, so it learns each rank's own status and can find every descendant.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: setattr(self, "_signal", received))
        environment = {**environment, "ASCEND_SIM_SCRATCH": str(self._scratch), "ASCEND_SIM_LAUNCHER": str(os.getpid())}
        try:
            self._child = self._start(command, environment)  # Held, or Popen would reap it before we do.
            status, event, culprits = self._watch(timeout)
        finally:
            _end_descendants()
        for rank in self._ranks:
            rank.forward(to_the_end=True)
        for process in culprits:
            process.report(event)
        return status

    def _start(self, command: list[str], environment: dict[str, str]) -> subprocess.Popen:
        if len(self._ranks) == 1:
            return subprocess.Popen([sys.executable, _RANK_SCRIPT, *command], env=environment)
        msrun = [
            *(sys.executable, "-m", "mindspore.parallel.cluster.run"),
            f"--worker_num={len(self._ranks)}",
            f"--local_worker_num={len(self._ranks)}",
            "--master_addr=127.0.0.1",
            f"--master_port={_free_port()}",
            f"--log_dir={self._scratch}",
        ]
        with open(self._scratch / "msrun.log", "w") as log:
            child = subprocess.Popen(
                [*msrun, _RANK_SCRIPT, *command],
                env={**environment, **_CLUSTER_SETTINGS},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        (self._scratch / f"{child.pid}.pid").symlink_to("msrun")
        return child

    def _watch(self, timeout: float | None) -> tuple[int, str, list[_Process]]:
        start = time.monotonic()
        while True:
            failed = self._reap()
            running = [rank for rank in self._ranks if rank.status is None]
            if self._signal is not None:
                return 128 + self._signal, "was interrupted", running
            if failed is not None and failed.status:
                return failed.status, failed.failure(), [failed]
            if not running:
                return 0, "", []
            if timeout is not None and time.monotonic() - start > timeout:
                self._dump_stacks()
                return TIMED_OUT, f"was still running after {timeout:g} s", running
            for rank in self._ranks:
                rank.forward()
            time.sleep(_POLL_SECONDS)

    def _process(self, pid: int) -> _Process | None:
        link = self._scratch / f"{pid}.pid"
        return self._processes[os.readlink(link)] if link.is_symlink() else None

    def _reap(self) -> _Process | None:
        """Notes the processes that have ended, up to the first that failed, and returns that one."""
        while True:
            try:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                for rank in self._ranks:
                    if rank.status is None:  # It died before it could say who it is.
                        rank.status = 1
                        return rank
                return None
            if pid == 0:
                return None
            if process := self._process(pid):
                code = os.waitstatus_to_exitcode(wait_status)
                process.status = code if code >= 0 else 128 - code
                process.ended_by = -code if code < 0 else None
                if code:
                    return process

    def _dump_stacks(self) -> None:
        """Python's fault handler writes where each thread is to the log as the process aborts."""
        ranks = [child for child in psutil.Process().children() if self._process(child.pid) in self._ranks]
        for rank in ranks:
            rank.send_signal(signal.SIGABRT)
        psutil.wait_procs(ranks, timeout=2)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _end_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
