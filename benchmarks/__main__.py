"""Time ms_ops under jit against MindSpore's built-ins and a copy of the same bytes."""

import argparse
import ctypes
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import mindspore as ms
import yaml

from ms_ops.backends.native import cpu_library

from .config import load_config
from .contenders import CONTENDERS
from .measure import Disagreement, measure
from .table import Table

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
        "--only", type=pattern, default="", metavar="PATTERN", help="a regular expression over 'operator size dtype'"
    )
    parser.add_argument(
        "--contenders", type=contender_names, default=list(CONTENDERS), help=f"default: {','.join(CONTENDERS)}"
    )
    return parser.parse_args(argv)


def describe_machine() -> str:
    library = cpu_library()
    instruction_set = ctypes.CFUNCTYPE(ctypes.c_char_p)(("MsOpsInstructionSet", library))().decode()
    return f"CPU, {library.MsOpsThreadCount()} threads, {instruction_set}, MindSpore {ms.__version__}"


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    try:
        config = load_config(arguments.config)
        cases = config.cases()
    except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
        sys.exit(f"error: {arguments.config}: {' '.join(str(error).split())}")
    selected = []
    for case in cases:
        if dtypes := [name for name in config.dtypes if arguments.only.search(f"{case.operator} {case.size} {name}")]:
            selected.append((case, dtypes))
    if not selected:
        sys.exit(f"error: no row matches {arguments.only.pattern!r}")

    ms.set_device("CPU")
    contenders = {name: CONTENDERS[name] for name in arguments.contenders}
    table = Table([case for case, _ in selected], arguments.contenders)
    print(f"{describe_machine()}\n{table.header()}")
    for case, dtypes in selected:
        inputs = case.inputs()
        for dtype in dtypes:
            try:
                print(table.line(case, dtype, measure(case, inputs, dtype, contenders, config)), flush=True)
            except Disagreement as error:
                sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
