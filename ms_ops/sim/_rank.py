"""Becomes one process of a run: `_rank.py COMMAND...` prepares the process, then executes `python COMMAND...`.

It runs as a plain script, which is all that msrun can start.
"""

import ctypes
import os
import resource
import signal
import sys
import time
from pathlib import Path

_PR_SET_PDEATHSIG = 1
# The scheduler only introduces the ranks to each other, so it is spared the user's script.
_SCHEDULER = ["-c", "from mindspore.communication import init; init()"]


def _die_with(launcher: int) -> None:
    while os.getppid() != launcher:  # The launcher adopts this process when msrun exits.
        os.kill(launcher, 0)
        time.sleep(0.02)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != launcher:
        sys.exit(1)


def main() -> None:
    scratch = Path(os.environ["ASCEND_SIM_SCRATCH"])
    is_scheduler = os.environ.get("MS_ROLE") == "MS_SCHED"
    name = "scheduler" if is_scheduler else f"rank_{os.environ.get('MS_NODE_ID', 0)}"
    (scratch / f"{os.getpid()}.pid").symlink_to(name)
    _die_with(int(os.environ["ASCEND_SIM_LAUNCHER"]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["ASCEND_SIM_FATAL_FILE"] = str(scratch / f"{name}.fatal")
    if "ASCEND_SIM_LOG_DIR" in os.environ and not is_scheduler:
        os.environ["ASCEND_SIM_LOG_FILE"] = os.path.join(os.environ["ASCEND_SIM_LOG_DIR"], f"{name}.jsonl")
    os.execv(sys.executable, [sys.executable, *(_SCHEDULER if is_scheduler else sys.argv[1:])])


if __name__ == "__main__":
    main()
