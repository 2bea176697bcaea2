"""The router on Ascend. The kernels' limits come from CANN's documents and source, not from a card."""

from __future__ import annotations

from collections.abc import Callable

from mindspore import Tensor, mint

from ... import library
from ...library import Call, Input, Target
from .formulas import ADDED_TO_SUM, gradient, scaled
from .operators import moe_top_k, moe_top_k_grad

_MAX_EXPERTS = 2048  # counted after each group is padded
_GROUP_MULTIPLE = 32
_MAX_BACKWARD_K = 1024  # The backward kernel must hold ten buffers of k numbers and four of E, for at least one token.
_FLOAT32 = Input(dtypes=["float32"])


def _limits_groups(call: Call) -> bool:
    return call.settings["top_groups"] < call.settings["groups"]


moe_top_k.aclnn(
    """aclnnMoeGatingTopK(const aclTensor *logits, const aclTensor *bias, int64_t k, int64_t top_groups, int64_t groups,
    int64_t by_two_best, int64_t normalize, int64_t score, bool with_scores, double scale, double eps,
    const aclTensor *probs, const aclTensor *ids, const aclTensor *scores)""",
    {
        "top_groups": lambda call: call.settings["top_groups"] if _limits_groups(call) else 1,
        "groups": lambda call: call.settings["groups"] if _limits_groups(call) else 1,
        "by_two_best": lambda call: int(_limits_groups(call)),
        "normalize": lambda call: int(call.settings["normalize"]),
        "score": lambda call: int(call.settings["score"] == "sigmoid"),
        "with_scores": True,
        "eps": ADDED_TO_SUM,
    },
)

# Untyped, because a detour must pass keyword-only arguments by position.
_top_k: Callable[..., tuple[Tensor, Tensor, Tensor]] = moe_top_k.local()


def _beyond_the_kernel(call: Call, target: Target) -> bool:
    experts, groups = call.sizes.get("experts"), call.settings["groups"] if _limits_groups(call) else 1
    return experts is None or groups * -(-(experts // groups) // _GROUP_MULTIPLE) * _GROUP_MULTIPLE > _MAX_EXPERTS


def _widened(
    logits: Tensor, k: int, score: str, bias: Tensor | None, groups: int, top_groups: int, normalize: bool, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    return _top_k(logits, k, score, bias, groups, top_groups, normalize, scale)


def _gathered(
    logits: Tensor, k: int, bias: Tensor | None, groups: int, top_groups: int, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    _, ids, scores = _top_k(logits, k, "sigmoid", bias, groups, top_groups, True, 1.0)
    return scaled(mint.gather(scores, 1, ids), scale), ids, scores


moe_top_k.detour("sorted", "the kernel does not take this many experts", when=_beyond_the_kernel)
moe_top_k.detour(
    "scores gathered",
    "the kernel normalises sigmoid scores whatever it is told",
    when=lambda call, target: call.settings["score"] == "sigmoid" and not call.settings["normalize"],
    run=_gathered,
    widen=True,
)
moe_top_k.detour(
    "widened",
    "the kernel gives probs the dtype of the logits, and wants the bias in it too",
    when=lambda call, target: any(spec.dtype != "float32" for spec in call.inputs.values()),
    run=_widened,
    widen=True,
)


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
    """Through normalised probs alone."""
    return gradient(d_probs, None, ids, scores, "sigmoid", True, scale)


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
_softmax_grad, _sigmoid_grad, _sigmoid_top_k_grad = (
    softmax_grad.local(),
    sigmoid_grad.local(),
    sigmoid_top_k_grad.local(),
)


def _fits_the_backward_kernel(call: Call, target: Target) -> bool:
    is_its_formula = call.settings["score"] == "sigmoid" and call.settings["normalize"]
    return (
        is_its_formula
        and 2 <= call.sizes.get("experts", 0) <= _MAX_EXPERTS
        and call.sizes.get("k", _MAX_BACKWARD_K + 1) <= _MAX_BACKWARD_K
    )


def _is_a_softmax_of_the_chosen(call: Call, target: Target) -> bool:
    return call.settings["score"] == "softmax" and call.settings["normalize"] and call.settings["scale"] != 0


def _fused(
    d_probs: Tensor, d_scores: Tensor | None, logits: Tensor, ids: Tensor, scores: Tensor, scale: float
) -> Tensor:
    d_logits = _sigmoid_top_k_grad(scores, d_probs, ids, scale)
    return (d_logits if d_scores is None else d_logits + _sigmoid_grad(d_scores, scores)).astype(logits.dtype)


def _two_softmaxes(
    d_probs: Tensor, d_scores: Tensor | None, logits: Tensor, probs: Tensor, ids: Tensor, scores: Tensor, scale: float
) -> Tensor:
    d_chosen = _softmax_grad(scaled(d_probs, scale), scaled(probs, 1 / scale))
    d_logits = mint.zeros_like(scores) if d_scores is None else _softmax_grad(d_scores, scores)
    return mint.scatter_add(d_logits, 1, ids, d_chosen).astype(logits.dtype)


def _scattered(
    d_probs: Tensor, d_scores: Tensor | None, logits: Tensor, ids: Tensor, scores: Tensor, score: str, scale: float
) -> Tensor:
    total = mint.scatter_add(mint.zeros_like(scores) if d_scores is None else d_scores, 1, ids, scaled(d_probs, scale))
    return (_softmax_grad(total, scores) if score == "softmax" else _sigmoid_grad(total, scores)).astype(logits.dtype)


moe_top_k_grad.detour(
    "fused for sigmoid",
    "CANN's function serves normalised sigmoid probs, and takes no gradient of the scores",
    when=_fits_the_backward_kernel,
    run=_fused,
)
moe_top_k_grad.detour(
    "two softmaxes",
    "CANN's function has no softmax, but normalised probs are the softmax of the chosen logits",
    when=_is_a_softmax_of_the_chosen,
    run=_two_softmaxes,
)
moe_top_k_grad.detour(
    "scattered",
    "CANN's function always normalises",
    when=lambda call, target: not call.settings["normalize"],
    run=_scattered,
)
