"""Time a whole mixture-of-experts layer in float32, forward and backward, against PyTorch, and compare peak memory."""

import argparse
import importlib.util
import multiprocessing
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np

from .measure import CONTENDERS, Measurement, measure
from .problem import ROUTINGS, SIZES, Size

MOST_TIME, MOST_MEMORY = 0.8, 1.0  # over PyTorch's best
TOLERANCE = 1e-4  # of a result's largest element
RESULTS = ("y", "dx", "d_router", "d_gate_up", "d_down")


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(name.strip() for name in text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"unknown {unknown[0]!r}; choose from {','.join(choices)}")
        return names

    return parse


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.moe_layer", description=__doc__)
    for option, choices, default in (
        ("--size", SIZES, ["small", "qwen3"]),
        ("--routing", ROUTINGS, list(ROUTINGS)),
        ("--only", CONTENDERS, list(CONTENDERS)),
    ):
        words = f"some of {','.join(choices)}; default: {','.join(default)}"
        parser.add_argument(option, type=some_of(choices), default=default, help=words)
    return parser.parse_args(argv)


def in_a_fresh_process(contender: str, size: Size, routing: str) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(measure, contender, size, routing).result()
        except BrokenProcessPool:
            sys.exit(f"error: the process of {contender} died, perhaps for lack of memory")


def require_agreement(measured: Mapping[str, Measurement]) -> None:
    (first, expected), *others = measured.items()
    for name, other in others:
        for label, wanted, got in zip(RESULTS, expected.results, other.results, strict=True):
            if wanted.shape != got.shape or not np.all(np.abs(wanted - got) <= TOLERANCE * np.abs(wanted).max()):
                sys.exit(f"error: {first} and {name} differ in {label}")


def line(name: str, measured: Mapping[str, Measurement]) -> str:
    own, rivals = measured[name], [each for rival, each in measured.items() if rival.startswith("torch")]
    text = f"  {name:<14}{own.seconds * 1e3:>10.1f} ms{own.peak_bytes / 2**20:>8.0f} MiB"
    if name.startswith("torch") or not rivals:
        return text
    for label, ratio, most in (
        ("time", own.seconds / min(each.seconds for each in rivals), MOST_TIME),
        ("memory", own.peak_bytes / min(each.peak_bytes for each in rivals), MOST_MEMORY),
    ):
        text += f"   {label} {ratio:.2f} of PyTorch's best ({'met' if ratio <= most else 'missed'}: {most:g})"
    return text


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    names = arguments.only
    if importlib.util.find_spec("torch") is None and any(name.startswith("torch") for name in names):
        print("PyTorch is left out, because it is not installed (it is in the extra 'bench')")
        names = [name for name in names if not name.startswith("torch")]
    if not names:
        sys.exit("error: no contender is left")
    for size in map(SIZES.__getitem__, arguments.size):
        for routing in arguments.routing:
            measured = {name: in_a_fresh_process(name, size, routing) for name in names}
            require_agreement(measured)
            shape = (
                f"{size.tokens} tokens, hidden {size.hidden}, top-{size.top_k} of {size.experts}, width {size.width}"
            )
            print(f"{shape}, {routing} routing" + (", not compared" if len(names) == 1 else ""))
            print("\n".join(line(name, measured) for name in names), flush=True)


if __name__ == "__main__":
    main()
