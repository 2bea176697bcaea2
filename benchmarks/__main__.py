"""Time ms_ops under jit against MindSpore's built-ins, PyTorch and a copy of the same bytes."""

import argparse
import ctypes
import re
import sys
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from pathlib import Path

import mindspore as ms
import yaml

from ms_ops._runtime.native import cpu_library

from . import report
from .config import load_config
from .contenders import CONTENDERS, pytorch
from .measure import Disagreement
from .results import Result, Run
from .table import Table
from .worker import Worker

DEFAULT_CONFIG = Path(__file__).resolve().parents[1] / "configs" / "bench.yaml"


def contender_names(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in CONTENDERS:
            raise argparse.ArgumentTypeError(f"unknown contender {name!r}; choose from {','.join(CONTENDERS)}")
    return names


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--config", type=Path, default=DEFAULT_CONFIG, help="default: configs/bench.yaml")
    parser.add_argument(
        "--only", type=pattern, default="", metavar="PATTERN", help="a regular expression over 'case dtype'"
    )
    parser.add_argument(
        "--contenders", type=contender_names, default=list(CONTENDERS), help=f"default: {','.join(CONTENDERS)}"
    )
    parser.add_argument("--sizes", default="usual", help="some of usual,decode,large; default: usual")
    parser.add_argument("--save", type=Path, metavar="JSON", help="keep the results, for python -m benchmarks.report")
    report.add_output_arguments(parser)
    return parser.parse_args(argv)


def describe_machine() -> str:
    library = cpu_library()
    instruction_set = ctypes.CFUNCTYPE(ctypes.c_char_p)(("MsOpsInstructionSet", library))().decode()
    libraries = f"MindSpore {ms.__version__}, " + (f"PyTorch {torch}" if (torch := pytorch.version()) else "no PyTorch")
    return f"CPU, {library.MsOpsThreadCount()} threads, {instruction_set}, {libraries}"


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    try:
        config = load_config(arguments.config)
        scales = dict.fromkeys(scale.strip() for scale in arguments.sizes.split(","))
        cases = [(scale, index, case) for scale in scales for index, case in enumerate(config.cases(scale))]
    except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
        sys.exit(f"error: {arguments.config}: {' '.join(str(error).split())}")
    selected = [
        (scale, index, case, dtype)
        for scale, index, case in cases
        for dtype in config.dtypes
        if arguments.only.search(f"{case.label} {dtype}")
    ]
    if not selected:
        sys.exit(f"error: no row matches {arguments.only.pattern!r}")

    table = Table([case for _, _, case, _ in selected], arguments.contenders)
    run = Run(describe_machine(), [])
    print(f"{run.machine}\n{table.header()}")
    with closing(Worker(config, arguments.contenders)) as worker:
        for scale, index, case, dtype in selected:
            try:
                row = worker.measure(scale, index, dtype)
            except BrokenProcessPool:
                sys.exit(f"error: the process that measured {case.label} {dtype} died, perhaps for lack of memory")
            except Disagreement as error:
                sys.exit(f"error: {error}")
            print(table.line(case, dtype, row), flush=True)
            seconds = {name: timing.seconds for name, timing in row.timings.items()}
            labels = (case.operator, case.variant, case.size, scale, dtype)
            run.results.append(Result(*labels, case.bytes_moved(dtype), seconds))
            if arguments.save:  # After every row, so that an interrupted run keeps what it has measured.
                run.save(arguments.save)
    print()
    report.publish([run], arguments)


if __name__ == "__main__":
    main()
