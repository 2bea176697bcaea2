"""INTrainingReduceV2: references, samples, refusals and benchmarks."""

import math
from collections.abc import Iterator
from functools import partial
from types import ModuleType

import mindspore as ms
import numpy as np
from mindspore import Tensor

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
from . import in_training_reduce_v2

TEST_FAMILY = "norms"  # for `make test OP=norms`


def reference(x: np.ndarray, data_format: str = "NCHW") -> tuple[np.ndarray, np.ndarray]:
    spatial = tuple(range(2, x.ndim) if data_format == "NCHW" else range(1, x.ndim - 1))
    return x.sum(spatial, keepdims=True), (x * x).sum(spatial, keepdims=True)


def first(*shape: int) -> Sample:
    return Sample(x=Random(*shape))


def last(*shape: int) -> Sample:
    return Sample(x=Random(*shape), data_format="NHWC")


def drawn(draw: Draw, st: ModuleType) -> Sample:
    sizes = [*draw(st.lists(st.integers(1, 5), min_size=1, max_size=4)), draw(st.integers(0, 70))]
    shape = draw(st.permutations(sizes))
    return draw(st.sampled_from([first, last]))(*shape)


RANK_8, RANK_9 = (2, 1, 3, 1, 2, 2, 1, 2), (1,) * 9
OPERATORS = [
    OperatorCases(
        name="in_training_reduce_v2",
        signature="(x, data_format='NCHW')",
        reference=reference,
        output_dtypes=("float32", "float32"),
        differentiable=("x",),
        typical=Sample(x=Random(2, 3, 2, 4), data_format="NCHW"),
        samples=[
            make(*shape)
            for shape in ((2, 3), (2, 3, 4), (2, 3, 2, 4), RANK_8, (2, 67, 3, 33), (1, 1, 4099, 1))
            for make in (first, last)
        ],
        empty_samples=[first(2, 3, 0, 2), last(2, 0, 2, 3), first(0, 3, 2), last(2, 3, 0)],
        large_samples=[first(3, 37, 79, 81), last(3, 79, 81, 37), first(1, 3, 499, 501), last(1, 499, 501, 3)],
        series=[
            [make(*shape) for shape in ((2, 3, 2, 2), (1, 2, 5, 1), (2, 2, 0, 3), (1, 1, 3, 7))]
            for make in (first, last)
        ],
        drawn=drawn,
        machine_checks=[MachineCheck([first(2, 3, 8)])],
        refusals=[
            *(Refusal(ValueError, data_format=name) for name in ("NCDHW", "nchw")),
            *(Refusal(TypeError, data_format=name) for name in (None, 0)),
            Refusal(TypeError, x=Random(2, 3, 2, 4, dtype="int32")),
            *(Refusal(ValueError, x=Random(*shape)) for shape in ((), RANK_9, (3,))),
        ],
        cell="INTrainingReduceV2",
        aclnn=None,
        examples=ExampleNames("INTrainingReduceV2", {"x": "x"}, ("sum", "square_sum")),
    ),
]


# The benchmark. It has the channels first, and last.

TINY_BENCHMARK = {"batch": 2, "channels": 3, "height": 4, "width": 5}


def benchmarks(batch: int, channels: int, height: int, width: int) -> Iterator[Benchmark]:
    yield _in_format("NCHW", (batch, channels, height, width), (2, 3))
    yield _in_format("NHWC", (batch, height, width, channels), (1, 2))


def _in_format(data_format: str, shape: tuple[int, ...], spatial_axes: tuple[int, int]) -> Benchmark:
    def fused(x: Tensor) -> object:
        return in_training_reduce_v2(x, data_format)

    def composed(x: Tensor) -> object:
        wide = x.astype(ms.float32)
        return wide.sum(spatial_axes, keepdims=True), (wide * wide).sum(spatial_axes, keepdims=True)

    return Benchmark(
        "in_training_reduce_v2",
        "x".join(map(str, shape)),
        lambda: uniform(shape),
        math.prod(shape),  # The two outputs are too small to count.
        {"ms_ops": {"fused": fused}, "mindspore": {"composed": composed}},
        partial(in_torch, spatial_axes),
        data_format,
    )


def in_torch(axes: tuple[int, ...]) -> InTorch:
    import torch

    def sums(x: torch.Tensor) -> object:
        wide = x.float()
        return wide.sum(axes, keepdim=True), (wide * wide).sum(axes, keepdim=True)

    def norm(x: torch.Tensor) -> object:
        wide = x.float()
        return wide.sum(axes, keepdim=True), torch.linalg.vector_norm(wide, dim=axes, keepdim=True).square()

    return InTorch({"sums": sums, "norm": norm}, {"sums": sums})
