"""INTrainingReduceV2, with the channels first and last."""

import math
from collections.abc import Iterator

import mindspore as ms
from mindspore import Tensor

import ms_ops

from ..case import Case, uniform


def cases(batch: int, channels: int, height: int, width: int) -> Iterator[Case]:
    yield _case("NCHW", (batch, channels, height, width), (2, 3))
    yield _case("NHWC", (batch, height, width, channels), (1, 2))


def _case(data_format: str, shape: tuple[int, ...], spatial_axes: tuple[int, int]) -> Case:
    def fused(x: Tensor) -> object:
        return ms_ops.in_training_reduce_v2(x, data_format)

    def composed(x: Tensor) -> object:
        wide = x.astype(ms.float32)
        return wide.sum(spatial_axes, keepdims=True), (wide * wide).sum(spatial_axes, keepdims=True)

    return Case(
        "in_training_reduce_v2",
        "x".join(map(str, shape)),
        lambda: uniform(shape),
        math.prod(shape),  # The two outputs are too small to count.
        {"ms_ops": {"fused": fused}, "mindspore": {"composed": composed}},
        ("in_training_reduce", spatial_axes),
        data_format,
    )
