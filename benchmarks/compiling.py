"""Time to compile and first run a call with a new shape: `python -m ms_ops.sim -m benchmarks.compiling`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops
from mindspore.ops.auto_generate import gen_ops_prim
from tabulate import tabulate

import ms_ops

ROUNDS, WARM_UP_ROUNDS, HEAD = 31, 3, 8
_native = gen_ops_prim.RotaryPositionEmbedding()
Rotation = Callable[[Tensor, Tensor, Tensor], Tensor]


def ours(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return ms_ops.rotary_position_embedding(x, cos, sin, 0)


def native(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return _native(x, cos, sin, 0)


def ours_interleaved(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return ms_ops.rotary_position_embedding(x, cos, sin, 1)


def merged_by_hand(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    tokens, heads = x.shape[0] * x.shape[1], x.shape[2]
    table = (tokens, 1, HEAD)
    return _native(x.reshape((tokens, heads, HEAD)), cos.reshape(table), sin.reshape(table), 1).reshape(x.shape)


def expanded_by_hand(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    rows = (x.shape[0] * x.shape[1] * x.shape[2], 1, HEAD)
    cos, sin = ops.broadcast_to(cos, x.shape).reshape(rows), ops.broadcast_to(sin, x.shape).reshape(rows)
    return _native(x.reshape(rows), cos, sin, 1).reshape(x.shape)


def ours_quartered(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return ms_ops.rotary_position_embedding(x, cos, sin, 2)


def reordered_by_hand(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    quarters, swap = (-1, 2, 2, HEAD // 4), (0, 2, 1, 3)
    cos = ops.transpose(cos.reshape(quarters), swap).reshape(cos.shape)
    sin = ops.transpose(sin.reshape(quarters), swap).reshape(sin.shape)
    y = _native(ops.transpose(x.reshape(quarters), swap).reshape(x.shape), cos, sin, 0)
    return ops.transpose(y.reshape(quarters), swap).reshape(x.shape)


# By the route that our call takes: ours, the same steps on the native primitive, and which axes the tables have.
COMPARISONS: dict[str, tuple[Rotation, Rotation, tuple[bool, ...]]] = {
    "aclnnRotaryPositionEmbedding": (ours, native, (False, True, False)),
    "axes merged": (ours_interleaved, merged_by_hand, (True, True, False)),
    "tables expanded": (ours_interleaved, expanded_by_hand, (True, False, True)),
    "channels reordered": (ours_quartered, reordered_by_hand, (False, True, False)),
}
_MODES: dict[Rotation, int] = {ours: 0, ours_interleaved: 1, ours_quartered: 2}


def milliseconds(route: str, contenders: Sequence[Rotation], table_axes: Sequence[bool]) -> list[float]:
    """The median of each contender. They take turns, with a new sequence length in each round."""
    compiled, times = [ms.jit(each) for each in contenders], [list[float]() for _ in contenders]
    random = np.random.default_rng(0)
    for sequence in range(5, 5 + WARM_UP_ROUNDS + ROUNDS):
        shape = (2, sequence, 4)
        table = [size if has_it else 1 for size, has_it in zip(shape, table_axes, strict=True)]
        tensors = [Tensor(random.normal(size=(*each, HEAD)), ms.float32) for each in (shape, table, table)]
        if repr(route) not in (
            taken := ms_ops.library.explain(ms_ops.rotary_position_embedding, *tensors, _MODES[contenders[0]])
        ):
            raise SystemExit(f"error: this benchmark is for the routes of a 910B, but the call is\n{taken}")
        results = []
        for function, own in zip(compiled, times, strict=True):
            start = time.perf_counter()
            results.append(function(*tensors).asnumpy())
            own.append((time.perf_counter() - start) * 1e3)
        np.testing.assert_allclose(results[0], results[1], atol=1e-5)
    return [statistics.median(each[WARM_UP_ROUNDS:]) for each in times]


def main() -> None:
    ms.set_device("Ascend")
    lines = []
    for route, (mine, theirs, table_axes) in COMPARISONS.items():
        ours_ms, native_ms = milliseconds(route, [mine, theirs], table_axes)
        lines.append([route, ours_ms, native_ms, ours_ms / native_ms])
    print(tabulate(lines, ["RoPE's route", "ours ms", "by hand ms", "ratio"], floatfmt=("", ".1f", ".1f", ".2f")))


if __name__ == "__main__":
    main()
