"""SwiGLU on Ascend. CANN's kernels take every dtype and width on every chip, but no probs."""

from __future__ import annotations

from mindspore import Tensor, ops

from .operators import swiglu, swiglu_grad
from .product import times

swiglu.aclnn("aclnnSwiGlu(const aclTensor *x, int64_t dim, const aclTensor *y)", {"dim": -1}, omits=["probs"])
swiglu_grad.aclnn(
    "aclnnSwiGluGrad(const aclTensor *dy, const aclTensor *x, int64_t dim, const aclTensor *dx)", {"dim": -1}
)

_plain = swiglu.local()


def _multiplied(x: Tensor, probs: Tensor) -> Tensor:
    return times(_plain(x), ops.expand_dims(probs, -1))


swiglu.detour(
    "multiplied", "CANN's function takes no probs", when=lambda call, target: "probs" in call.inputs, run=_multiplied
)
