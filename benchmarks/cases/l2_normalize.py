"""L2Normalize and its gradient, over the last axis and over the one before it."""

import math
from collections.abc import Iterator

from mindspore import Tensor, float32, ops

import ms_ops
from ms_ops.ops.l2_normalize import l2_normalize_grad

from ..case import Case, uniform

EPSILON = 1e-4


def cases(batch: int, rows: int, columns: int) -> Iterator[Case]:
    for axis in (2, 1):
        yield from _over_axis((batch, rows, columns), axis)


def _over_axis(shape: tuple[int, ...], axis: int) -> Iterator[Case]:
    size, variant = "x".join(map(str, shape)), f"axis {axis}"

    def fused(x: Tensor) -> Tensor:
        return ms_ops.l2_normalize(x, axis, EPSILON)

    def fused_gradient(dy: Tensor, x: Tensor) -> Tensor:
        return l2_normalize_grad((dy, x), (axis, EPSILON))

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

    yield Case(
        "l2_normalize",
        size,
        lambda: uniform(shape),
        2 * math.prod(shape),
        {"ms_ops": {"fused": fused}, "mindspore": {"composed": composed, "L2Normalize": builtin}},
        ("l2_normalize", axis, EPSILON),
        variant,
    )
    yield Case(
        "l2_normalize_grad",
        size,
        lambda: uniform(shape, shape),
        3 * math.prod(shape),
        {"ms_ops": {"fused": fused_gradient}, "mindspore": {"composed": gradient}},
        ("l2_normalize_grad", axis, EPSILON),
        variant,
    )
