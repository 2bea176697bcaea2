"""A product of two dtypes in one launch."""

from __future__ import annotations

from mindspore import Tensor

from ... import library
from ...library import FLOATS, Input, Output


@library.operator(
    "ms_ops::mixed_product",
    "a[... h], b[... h?] -> product[... h]",
    inputs={"a": Input(dtypes=FLOATS), "b": Input(dtypes=FLOATS)},
    outputs={"product": Output(like="a")},
    widen=True,
)
def mixed_product(a: Tensor, b: Tensor) -> Tensor:
    """In the dtype of `a`. MindSpore's own product of two dtypes would launch casts around it."""
    return a * b


mixed_product.aclnn("aclnnMul(const aclTensor *a, const aclTensor *b, aclTensor *product)")

times = mixed_product.local()
