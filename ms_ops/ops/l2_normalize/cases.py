"""L2Normalize: references, samples, refusals and benchmarks."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from types import ModuleType

import numpy as np
from mindspore import Tensor, float32, ops

from ...testing.cases import (
    Benchmark,
    Draw,
    ExampleNames,
    InTorch,
    MachineCheck,
    OperatorCases,
    Random,
    Refusal,
    Sample,
    uniform,
)
from . import l2_normalize, l2_normalize_grad

TEST_FAMILY = "norms"  # for `make test OP=norms`


def reference(x: np.ndarray, axis: int | Sequence[int], epsilon: float = 1e-4, epsilon_mode: str = "max") -> np.ndarray:
    axes = tuple({int(each) % x.ndim for each in np.ravel(axis)})
    squares = (x * x).sum(axes, keepdims=True)
    return x / np.sqrt(squares + epsilon if epsilon_mode == "add" else np.maximum(squares, epsilon))


def over(axis: object, *shape: int, **settings: object) -> Sample:
    return Sample(x=Random(*shape), axis=axis, **settings)


def drawn(draw: Draw, st: ModuleType) -> Sample:
    sizes = [*draw(st.lists(st.integers(1, 5), max_size=4)), draw(st.integers(0, 70))]
    shape = draw(st.permutations(sizes))
    axes = draw(st.lists(st.integers(-len(shape), len(shape) - 1), max_size=4))
    epsilon, epsilon_mode = draw(st.sampled_from([1e-12, 1e-4, 3.0])), draw(st.sampled_from(["max", "add"]))
    return over(axes, *shape, epsilon=epsilon, epsilon_mode=epsilon_mode)


RANK_8, RANK_9 = (2, 1, 3, 1, 2, 2, 1, 2), (1,) * 9
OPERATORS = [
    OperatorCases(
        name="l2_normalize",
        signature="(x, axis, epsilon=0.0001, epsilon_mode='max')",
        reference=reference,
        output_dtypes=("x",),
        differentiable=("x",),
        # An epsilon near the number of terms puts some of the sums on each side of it.
        typical=over(1, 4, 3, 2, epsilon=2.5),
        samples=[
            over(0, 5),
            over(-1, 4, 6, epsilon=3.0, epsilon_mode="add"),
            over(0, 5, 19, epsilon=0.5, epsilon_mode="add"),
            over(-1, 6, 4, epsilon=3),
            over((), 3, 4, epsilon=0.5),
            over([0, -1, 2], 2, 3, 4, epsilon=0.0),
            over((2, 1), 2, 3, 2, 2, epsilon=-1.0),
            over((0, 2, 5, 7), *RANK_8, epsilon=20.0),
            over((0, 1), 3, 4),
            over(np.int64(1), 3, 1, 2, epsilon=0.5),
            over(1, 7, 67),
            over(1, 2, 4099),
            over(1, 2, 5, 67),
            over((0, 2), 3, 5, 33),
        ],
        empty_samples=[over(1, 0, 3), over(1, 3, 0), over((0, 2), 2, 0, 3)],
        large_samples=[over(-1, 701, 999), over(0, 431, 2501), over((0, 2), 31, 101, 203), over(0, 700_001)],
        streamed_samples=[over(-1, 2101, 4096)],
        series=[
            [over(-1, *shape, epsilon=2.5) for shape in ((2, 3), (5, 2), (0, 4), (1, 19))],
            [over((0, 2), *shape) for shape in ((2, 3, 2), (3, 1, 4))],
        ],
        drawn=drawn,
        machine_checks=[MachineCheck([over((0, 2), 2, 3, 8)])],
        refusals=[
            *(Refusal(ValueError, axis=axis, x=Random(4, 3, 2)) for axis in (3, -4, (0, 3))),
            *(Refusal(TypeError, axis=axis) for axis in (True, 1.0, None, (0, 1.0), "1")),
            *(Refusal(ValueError, epsilon=epsilon) for epsilon in (float("nan"), float("inf"), -float("inf"), 1e-60)),
            *(Refusal(TypeError, epsilon=epsilon) for epsilon in (True, None, "1e-4")),
            Refusal(ValueError, epsilon_mode="sum"),
            Refusal(TypeError, epsilon_mode=None),
            Refusal(ValueError, epsilon=-1.0, epsilon_mode="add", x=Random(4, 3, 2)),
            Refusal(TypeError, x=Random(4, 3, 2, dtype="int32")),
            Refusal(ValueError, x=Random(), axis=()),
            Refusal(ValueError, x=Random(*RANK_9)),
        ],
        cell="L2Normalize",
        aclnn=None,
        examples=ExampleNames("L2Normalize", {"x": "x", "axis": "axis", "epsilon": "eps"}, ("y",)),
    ),
]


# The benchmark. It normalises over the last axis, and over the one before it.

TINY_BENCHMARK = {"batch": 2, "rows": 3, "columns": 5}

EPSILON = 1e-4


def benchmarks(batch: int, rows: int, columns: int) -> Iterator[Benchmark]:
    for axis in (2, 1):
        yield from _over_axis((batch, rows, columns), axis)


def _over_axis(shape: tuple[int, ...], axis: int) -> Iterator[Benchmark]:
    size, variant = "x".join(map(str, shape)), f"axis {axis}"

    def fused(x: Tensor) -> Tensor:
        return l2_normalize(x, axis, EPSILON)

    def fused_gradient(dy: Tensor, x: Tensor) -> Tensor:
        return l2_normalize_grad(dy, x, (axis,), EPSILON)

    def composed(x: Tensor) -> Tensor:
        return x * ops.rsqrt(ops.maximum((x * x).sum(axis, keepdims=True), EPSILON))

    def builtin(x: Tensor) -> Tensor:
        # It refuses bfloat16, and in float16 is 3% off over 4096 terms.
        return ops.L2Normalize(axis, EPSILON)(x.astype(float32)).astype(x.dtype)

    def gradient(dy: Tensor, x: Tensor) -> Tensor:
        squares = (x * x).sum(axis, keepdims=True)
        floored = ops.maximum(squares, EPSILON)
        projection = (x * dy).sum(axis, keepdims=True) / floored * (squares > EPSILON).astype(x.dtype)
        return (dy - x * projection) * ops.rsqrt(floored)

    yield Benchmark(
        "l2_normalize",
        size,
        lambda: uniform(shape),
        2 * math.prod(shape),
        {"ms_ops": {"fused": fused}, "mindspore": {"composed": composed, "L2Normalize": builtin}},
        partial(in_torch, axis, EPSILON),
        variant,
    )
    yield Benchmark(
        "l2_normalize_grad",
        size,
        lambda: uniform(shape, shape),
        3 * math.prod(shape),
        {"ms_ops": {"fused": fused_gradient}, "mindspore": {"composed": gradient}},
        partial(gradient_in_torch, axis, EPSILON),
        variant,
    )


def in_torch(axis: int, epsilon: float) -> InTorch:
    import torch

    def composed(x: torch.Tensor) -> torch.Tensor:
        return x * (x * x).sum(axis, keepdim=True).clamp_min(epsilon).rsqrt()

    def normalize(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(x, dim=axis, eps=epsilon**0.5)

    return InTorch({"composed": composed, "normalize": normalize}, {"composed": composed})


def gradient_in_torch(axis: int, epsilon: float) -> InTorch:
    import torch

    def composed(dy: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        squares = (x * x).sum(axis, keepdim=True)
        floored = squares.clamp_min(epsilon)
        projection = (x * dy).sum(axis, keepdim=True) / floored * (squares > epsilon)
        return torch.addcmul(dy, x, -projection).mul_(floored.rsqrt())

    return InTorch({"composed": composed})
