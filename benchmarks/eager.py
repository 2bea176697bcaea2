"""Host time of tiny eager calls, each beside MindSpore's own: `python -m benchmarks.eager [CPU|Ascend]`."""

from __future__ import annotations

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import mint
from tabulate import tabulate

from .eager_work import Operators, native_operators, on_device, ones, our_operators

TURNS = 11
# MindSpore's threads spin while they wait, so on few cores a turn may lose a time slice. Long turns make that small.
CALLS = 2000  # in one turn
CHAIN = 500  # operators under one gradient, so that starting the backward pass is not what is timed


class Row(NamedTuple):
    name: str
    # Returns a turn: a function that makes `calls` calls, and returns the last result.
    prepare: Callable[[Operators], Callable[[], Any]]
    calls: int = CALLS


def repeated(call: Callable[[], Any], count: int = CALLS) -> Callable[[], Any]:
    def turn() -> Any:
        for _ in range(count):
            result = call()
        return result

    return turn


def chained(step: Callable[[ms.Tensor], ms.Tensor], count: int) -> Callable[[ms.Tensor], ms.Tensor]:
    def chain(x: ms.Tensor) -> ms.Tensor:
        for _ in range(count):
            x = step(x)
        return x

    return chain


def differentiated(step: Callable[[ms.Tensor], ms.Tensor], x: ms.Tensor, steps: int) -> Callable[[], Any]:
    gradient = ms.grad(chained(step, steps))
    return repeated(lambda: gradient(x), CALLS // CHAIN)


def on_new_shapes(call: Callable[..., Any], arguments: list[tuple[ms.Tensor, ...]]) -> Callable[[], Any]:
    unseen = iter(arguments)
    return repeated(lambda: call(*next(unseen)), len(arguments) // (TURNS + 1))


def distinct_shapes(rank: int, count: int) -> list[tuple[int, ...]]:
    """The smallest ones, so that the kernel is not what is timed."""
    shapes = sorted(itertools.product(range(1, 2 + round(2 * count ** (1 / rank))), repeat=rank), key=np.prod)[:count]
    np.random.default_rng(0).shuffle(shapes)  # type: ignore[arg-type]
    return shapes


def rows() -> Iterator[Row]:
    x, token, two_rows, probs = ones(1, 1, 2, 8), ones(1, 8), ones(2, 8), ones(1, 2)
    pair, order = ms.Tensor([[0, 1]], ms.int32), ms.Tensor([0, 1], ms.int32)
    yield Row("RoPE", lambda use: repeated(lambda: use.rope(x, x, x, 0)))
    yield Row("permute", lambda use: repeated(lambda: use.permute(token, pair)))
    yield Row("unpermute", lambda use: repeated(lambda: use.unpermute(two_rows, order, probs)))

    table, single, weights = ones(1, 1, 2, 8), ms.Tensor([[0], [1]], ms.int32), ones(2, 1)
    yield Row("RoPE, with backward", lambda use: differentiated(lambda y: use.rope(y, table, table, 0), x, CHAIN))
    yield Row(
        "permute, with backward", lambda use: differentiated(lambda y: use.permute(y, single)[0], two_rows, CHAIN)
    )
    yield Row(
        "unpermute, with backward",
        lambda use: differentiated(lambda y: use.unpermute(y, order, weights), two_rows, CHAIN),
    )

    calls = CALLS // 8
    count = calls * (TURNS + 1)
    heads = [(ones(*shape[:3], 2 * shape[3]),) * 3 for shape in distinct_shapes(4, count)]
    sizes = [(tokens, topk, hidden) for tokens, topk, hidden in distinct_shapes(3, count)]
    routed = [(ones(tokens, hidden), ones(tokens, topk, dtype=ms.int32)) for tokens, topk, hidden in sizes]
    permuted = [
        (ones(t * k, hidden), on_device(ms.Tensor(np.arange(t * k), ms.int32)), ones(t, k)) for t, k, hidden in sizes
    ]
    yield Row("RoPE, new shapes", lambda use: on_new_shapes(lambda *each: use.rope(*each, 0), heads), calls)
    yield Row("permute, new shapes", lambda use: on_new_shapes(use.permute, routed), calls)
    yield Row("unpermute, new shapes", lambda use: on_new_shapes(use.unpermute, permuted), calls)

    def after_native(use: Operators) -> Callable[[], Any]:
        chain = chained(
            lambda y: use.rope(mint.mul(mint.mul(mint.mul(y, table), table), table), table, table, 0), CALLS
        )
        return lambda: chain(x)

    yield Row("3 native multiplications, then RoPE", after_native)

    q, k, cos = ones(1, 2, 2, 8), ones(1, 2, 1, 8), ones(2, 8)
    yield Row("apply_rotary", lambda use: repeated(lambda: use.apply_rotary(q, k, cos, cos)))
    yield Row(
        "dispatch and combine", lambda use: repeated(lambda: use.dispatch_and_combine(token, pair, probs), calls), calls
    )


def microseconds(turn: Callable[[], Any], calls: int) -> float:
    """A turn ends when its last result has been read."""
    start = time.perf_counter()
    result = turn()
    (result[0] if isinstance(result, tuple) else result).asnumpy()
    return (time.perf_counter() - start) / calls * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eager", description=__doc__)
    parser.add_argument("device", nargs="?", choices=("CPU", "Ascend"), default="CPU")
    parser.add_argument("--only", default="", help="the rows whose name has this in it")
    options = parser.parse_args()
    ms.set_device(options.device)
    lines = []
    for row in (each for each in rows() if options.only in each.name):
        turns = [row.prepare(our_operators()), row.prepare(native_operators())]
        times = [[microseconds(turn, row.calls) for turn in turns] for _ in range(TURNS + 1)][1:]
        ours, native = (statistics.median(each) for each in zip(*times, strict=True))
        fastest = min(each[0] for each in times) / min(each[1] for each in times)
        lines.append([row.name, ours, native, ours / native, fastest])
    headers = [f"per call on {options.device}", "ours us", "native us", "ratio", "of the fastest turns"]
    print(tabulate(lines, headers, floatfmt=("", ".1f", ".1f", ".2f", ".2f")))


if __name__ == "__main__":
    main()
