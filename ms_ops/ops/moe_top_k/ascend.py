"""The router on Ascend. The kernels' limits come from CANN's documents and source, not from a card."""

from __future__ import annotations

from collections.abc import Callable

from mindspore import Tensor

from ...library import Call, Target
from .formulas import ADDED_TO_SUM, chosen, scaled
from .operators import moe_top_k

_MAX_EXPERTS = 2048  # counted after each group is padded
_GROUP_MULTIPLE = 32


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
    return scaled(chosen(scores, ids), scale), ids, scores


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
