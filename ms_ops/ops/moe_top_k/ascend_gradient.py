"""The router's gradient in few launches. CANN's own function covers only normalised sigmoid probs."""

from __future__ import annotations

from mindspore import Tensor, mint

from ... import library
from ...library import Call, Input, Target
from .formulas import ADDED_TO_SUM, added_at, scaled, sigmoid_gradient

_MIN_EXPERTS, _MAX_EXPERTS = 2, 2048
_FLOAT32 = Input(dtypes=["float32"])


@library.operator("ms_ops::softmax_grad", "dy[rows columns], y[=dy] -> dx[=dy]", inputs={"dy": _FLOAT32, "y": _FLOAT32})
def softmax_grad(dy: Tensor, y: Tensor) -> Tensor:
    return y * (dy - mint.sum(dy * y, 1, keepdim=True))


@library.operator("ms_ops::sigmoid_grad", "dy[rows columns], y[=dy] -> dx[=dy]", inputs={"dy": _FLOAT32, "y": _FLOAT32})
def sigmoid_grad(dy: Tensor, y: Tensor) -> Tensor:
    return dy * y * (1 - y)


@library.operator(
    "ms_ops::sigmoid_top_k_grad",
    "scores[tokens experts], d_probs[tokens k], ids[tokens k] -> d_logits[=scores]",
    inputs={"scores": _FLOAT32, "d_probs": _FLOAT32, "ids": Input(dtypes=["int32"])},
)
def sigmoid_top_k_grad(scores: Tensor, d_probs: Tensor, ids: Tensor, scale: float) -> Tensor:
    return sigmoid_gradient(d_probs, ids, scores, scale)


softmax_grad.aclnn(
    "aclnnSoftmaxBackward(const aclTensor *dy, const aclTensor *y, int64_t dim, aclTensor *dx)", {"dim": 1}
)
sigmoid_grad.aclnn("aclnnSigmoidBackward(const aclTensor *dy, const aclTensor *y, aclTensor *dx)")
sigmoid_top_k_grad.aclnn(
    """aclnnMoeGatingTopKBackward(const aclTensor *scores, const aclTensor *d_probs, const aclTensor *ids,
    int64_t renorm, int64_t norm_type, double scale, double eps, const aclTensor *d_logits)""",
    {"renorm": 0, "norm_type": 1, "eps": ADDED_TO_SUM},
    takes_views=False,
)


def _beyond_the_kernel(call: Call, target: Target) -> bool:
    return not _MIN_EXPERTS <= call.sizes.get("experts", 0) <= _MAX_EXPERTS


sigmoid_top_k_grad.detour("scattered", "the kernel does not take this number of experts", when=_beyond_the_kernel)

_softmax_grad, _sigmoid_grad = softmax_grad.local(), sigmoid_grad.local()
_sigmoid_top_k_grad = sigmoid_top_k_grad.local()


def d_logits(
    d_probs: Tensor,
    d_scores: Tensor | None,
    probs: Tensor,
    ids: Tensor,
    scores: Tensor,
    score: str,
    normalize: bool,
    scale: float,
) -> Tensor:
    if normalize and score == "sigmoid":
        through_probs = _sigmoid_top_k_grad(scores, d_probs, ids, scale)
        return through_probs if d_scores is None else through_probs + _sigmoid_grad(d_scores, scores)
    if normalize and scale != 0:  # The probs are then the softmax of the chosen logits.
        d_chosen = _softmax_grad(scaled(d_probs, scale), scaled(probs, 1 / scale))
        return added_at(mint.zeros_like(scores) if d_scores is None else _softmax_grad(d_scores, scores), ids, d_chosen)
    total = added_at(mint.zeros_like(scores) if d_scores is None else d_scores, ids, scaled(d_probs, scale))
    return _softmax_grad(total, scores) if score == "softmax" else _sigmoid_grad(total, scores)
