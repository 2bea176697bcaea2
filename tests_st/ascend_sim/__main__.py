"""The command line."""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import build, calls, launch

_HERE = Path(__file__).resolve().parent
_SOC_NAMES = {"910B": "Ascend910B2", "910_93": "Ascend910_9391", "950": "Ascend950PR_9599"}


def _version(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+(\.\w+)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 9.1.0")
    return text


def _seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return float(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests_st.ascend_sim",
        usage="%(prog)s [options] (script.py | -m module) [args]",
        description="Runs a Python program on simulated Ascend cards. Several cards run under msrun, on loopback.",
        allow_abbrev=False,
    )
    parser.add_argument("--cards", type=int, default=1, metavar="N", help="1 to 64 (default: 1)")
    parser.add_argument("--soc", choices=_SOC_NAMES, default="910B", help="the chip (default: 910B)")
    parser.add_argument("--cann", type=_version, default="9.1.0", metavar="VERSION", help="(default: 9.1.0)")
    parser.add_argument("--log", type=Path, metavar="DIR", help="record every launch in DIR/rank_<n>.jsonl")
    parser.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="end the run after this, with status 124")
    parser.add_argument(
        "--collective-timeout",
        type=_seconds,
        default=300,
        metavar="SECONDS",
        help="how long a rank waits for another in a collective (default: 300)",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script or module, and its arguments")
    options = parser.parse_args()
    if not 1 <= options.cards <= 64:
        parser.error(f"--cards must be 1 to 64, not {options.cards}")
    if not options.program:
        parser.error("give a script, or -m and a module")
    if not options.is_module and not os.path.exists(options.program[0]):
        parser.error(f"there is no script {options.program[0]}")
    return options


def _environment(options: argparse.Namespace, home: Path, scratch: Path) -> dict[str, str]:
    # A run started from inside another one must not inherit its settings.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ASCEND_SIM_")}
    searched = {
        "PATH": [Path(sys.executable).parent],  # msrun starts "python".
        "LD_LIBRARY_PATH": [home / "lib64", home / "lib64/driver"],
        "LD_PRELOAD": [build.HOST_LIBRARY],  # By name, because this list cannot hold a path with a space.
        "PYTHONPATH": [_HERE / "python_stubs", home / "opp/built-in/op_impl/ai_core/tbe", _HERE.parents[1]],
    }
    for name, paths in searched.items():
        environment[name] = os.pathsep.join(filter(None, [*map(str, paths), environment.get(name)]))
    defaults = {
        "GLOG_v": "3",
        "OMP_NUM_THREADS": "1",
        # MindSpore would write these into the working directory.
        "MS_COMPILER_CACHE_PATH": scratch,
        "MS_OM_PATH": scratch,
    }
    settings = {
        "ASCEND_HOME_PATH": home,
        "ASCEND_OPP_PATH": home / "opp",
        "ASCEND_SIM_SOC": _SOC_NAMES[options.soc],
        "ASCEND_SIM_CANN": options.cann,
        "ASCEND_SIM_CARDS": options.cards,
        "ASCEND_SIM_GROUP_DIR": scratch,
        "ASCEND_SIM_COLLECTIVE_TIMEOUT": f"{options.collective_timeout:g}",
        "PYTHONFAULTHANDLER": "1",
    }
    if options.log:
        settings["ASCEND_SIM_LOG_DIR"] = options.log.resolve()
    return {name: str(value) for name, value in {**defaults, **environment, **settings}.items()}


@contextlib.contextmanager
def _without_offload_directory() -> Iterator[None]:
    """MindSpore creates an empty ./offload when it opens a card, and no environment variable moves it."""
    existed = os.path.exists("offload")
    try:
        yield
    finally:
        if not existed:
            with contextlib.suppress(OSError):
                os.rmdir("offload")


def main() -> int:
    options = _parse()
    try:
        if options.log:
            options.log.mkdir(parents=True, exist_ok=True)
            for rank in range(options.cards):
                calls.log_file(options.log, rank).write_text("")
        home = build.cann_home(options.cann)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"ascend_sim: cannot start: {error}")
    command = ["-m", *options.program] if options.is_module else options.program
    with tempfile.TemporaryDirectory(prefix="ascend_sim_") as directory, _without_offload_directory():
        scratch = Path(directory)
        return launch.Run(options.cards, scratch).execute(
            command, _environment(options, home, scratch), options.timeout
        )


if __name__ == "__main__":
    sys.exit(main())
