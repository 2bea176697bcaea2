"""The command line."""

import argparse
import contextlib
import json
import math
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path

from . import _home, _launch, _library, _memory, _stand_in

_HERE = Path(__file__).resolve().parent
_MISSING_FILE = "missing.txt"
_SOC_NAMES = {"910B": "Ascend910B2", "910_93": "Ascend910_9391", "950": "Ascend950PR_9599"}


def _version(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+(\.\w+)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 9.1.0")
    return text


def _positive(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _file(text: str) -> str:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return os.path.abspath(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m ms_ops.sim",
        usage="%(prog)s [options] (script.py | -m module) [args]",
        description="Runs a Python program on simulated Ascend cards. Several cards run under msrun, on loopback.",
        allow_abbrev=False,
    )
    parser.add_argument("--cards", type=int, default=1, metavar="N", help="1 to 64 (default: 1)")
    parser.add_argument("--soc", choices=_SOC_NAMES, default="910B", help="the chip (default: 910B)")
    parser.add_argument("--cann", type=_version, default="9.1.0", metavar="VERSION", help="(default: 9.1.0)")
    parser.add_argument("--log", type=Path, metavar="DIR", help="record every launch in DIR/rank_<n>.jsonl")
    parser.add_argument(
        "--stand-ins",
        type=_file,
        action="append",
        default=[],
        metavar="FILE.py",
        help="use the @stand_in functions of this file; may be repeated",
    )
    parser.add_argument("--missing", action="store_true", help="skip operators that are not simulated, and list them")
    parser.add_argument("--list", action="store_true", help="print the operators that are simulated, and exit")
    parser.add_argument(
        "--rank-memory",
        type=_positive,
        default=0.5,
        metavar="GIB",
        help="what one rank takes; a run that would not fit is refused (default: %(default)s)",
    )
    parser.add_argument("--timeout", type=_positive, metavar="SECONDS", help="end the run after this, with status 124")
    parser.add_argument(
        "--collective-timeout",
        type=_positive,
        default=300,
        metavar="SECONDS",
        help="how long a rank waits for another, or for a batch (default: 300)",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script or module, and its arguments")
    options = parser.parse_args()
    if not 1 <= options.cards <= 64:
        parser.error(f"--cards must be 1 to 64, not {options.cards}")
    if options.list:
        return options
    if not options.program:
        parser.error("give a script, or -m and a module")
    if not options.is_module and not os.path.exists(options.program[0]):
        parser.error(f"there is no script {options.program[0]}")
    return options


def _environment(options: argparse.Namespace, home: Path, scratch: Path) -> dict[str, str]:
    # A run started from inside another one must not inherit its settings.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ASCEND_SIM_")}
    searched: dict[str, list[Path | str]] = {
        "PATH": [Path(sys.executable).parent],  # msrun starts "python".
        "LD_LIBRARY_PATH": [home / "lib64", home / "lib64/driver"],
        "LD_PRELOAD": [_library.HOST.name],  # By name, because this list cannot hold a path with a space.
        "PYTHONPATH": [_HERE / "_python_stubs", home / "opp/built-in/op_impl/ai_core/tbe"],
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
        "ASCEND_SIM_SLOTS": home / _home.SLOT_TABLE,
        "ASCEND_SIM_STAND_INS": json.dumps(options.stand_ins),
        "ASCEND_SIM_PYTHON": sys.executable,
        "ASCEND_SIM_ALONE": _HERE / "_alone.py",
        "PYTHONFAULTHANDLER": "1",
    }
    if options.missing:
        settings["ASCEND_SIM_MISSING_FILE"] = scratch / _MISSING_FILE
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


def _load(files: list[str]) -> dict[str, _stand_in.StandIn]:
    """Here as well as in each rank's worker, so that a slip is reported before anything starts."""
    try:
        return _stand_in.load(files)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        where = "".join(traceback.format_list(frames) if files else traceback.format_tb(error.__traceback__))
        sys.exit(f"ms_ops.sim: cannot load the stand-ins: {type(error).__name__}: {error}\n{where}".rstrip())


def _list(version: str, stand_ins: dict[str, _stand_in.StandIn]) -> None:
    simulated = (_library.compiled().keys() | stand_ins.keys()) - _home.absent_from(version)
    named = _library.named_by_mindspore()
    print(*sorted(simulated), sep="\n", flush=True)
    print(f"{len(simulated & named)} of the {len(named)} aclnn operators that MindSpore names", file=sys.stderr)


def _report_missing(scratch: Path) -> bool:
    if not (scratch / _MISSING_FILE).exists():
        return False
    names = sorted(set((scratch / _MISSING_FILE).read_text().split()))
    print("ms_ops.sim: these are not simulated, so the results mean nothing:", *names, sep="\n    ", file=sys.stderr)
    return True


def _run(options: argparse.Namespace, stand_ins: dict[str, _stand_in.StandIn]) -> int:
    _memory.check(options.cards, options.rank_memory)
    if options.log:
        options.log.mkdir(parents=True, exist_ok=True)
        for rank in range(options.cards):
            (options.log / f"rank_{rank}.jsonl").write_text("")
    command = ["-m", *options.program] if options.is_module else options.program
    with tempfile.TemporaryDirectory(prefix="ms_ops_sim_") as directory, _without_offload_directory():
        scratch = Path(directory)
        environment = _environment(options, _home.create(scratch, options.cann, stand_ins), scratch)
        status = _launch.Run(options.cards, scratch).execute(command, environment, options.timeout)
        return (status or 1) if _report_missing(scratch) else status


def main() -> int:
    options = _parse()
    stand_ins = _load(options.stand_ins)
    try:
        if options.list:
            _list(options.cann, stand_ins)
            return 0
        return _run(options, stand_ins)
    except BrokenPipeError:  # Our reader has gone, as `head` does. Python would flush to it once more on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, ValueError, MemoryError) as error:
        sys.exit(f"ms_ops.sim: cannot run: {error}")
