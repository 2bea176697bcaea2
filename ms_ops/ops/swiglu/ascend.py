"""SwiGLU on Ascend. CANN's kernels take every dtype and width on every chip, but no probs."""

from __future__ import annotations

from mindspore import Tensor, float32, mint

from ... import library
from ...library import FLOATS, Input, Output
from .operators import swiglu, swiglu_grad, weighted_swiglu_grad

swiglu.aclnn("aclnnSwiGlu(const aclTensor *x, int64_t dim, const aclTensor *y)", {"dim": -1}, omits=["probs"])
swiglu_grad.aclnn(
    "aclnnSwiGluGrad(const aclTensor *dy, const aclTensor *x, int64_t dim, const aclTensor *dx)", {"dim": -1}
)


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

_plain, _plain_grad, _times = swiglu.local(), swiglu_grad.local(), mixed_product.local()


def _multiplied(x: Tensor, probs: Tensor) -> Tensor:
    return _times(_plain(x), mint.unsqueeze(probs, -1))


def _multiplied_grad(dy: Tensor, x: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
    # The sum is over unrounded terms, because probs may have all of float32's precision.
    d_probs = mint.sum(_times(_plain(x.astype(float32)), dy), -1)
    return _plain_grad(_times(dy, mint.unsqueeze(probs, -1)), x), d_probs.astype(probs.dtype)


_NO_PROBS = "CANN's function takes no probs"
swiglu.detour("multiplied", _NO_PROBS, when=lambda call, target: "probs" in call.inputs, run=_multiplied)
weighted_swiglu_grad.detour("multiplied", _NO_PROBS, when=lambda call, target: True, run=_multiplied_grad)
