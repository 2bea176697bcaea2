"""The router's choice of experts, and its gradient."""

from __future__ import annotations

from typing import Literal

from mindspore import Tensor, float32, mint

from ... import library
from ...library import FLOATS, Call, Input, Output, Setting
from . import ascend_gradient, formulas

_LEAST_SCALE, _MOST_SCALE = 1.18e-38, 3.4e38  # the normal numbers of float32


def _scale(value: object) -> float:
    scale = library.real(value)
    if scale != 0 and not _LEAST_SCALE <= abs(scale) <= _MOST_SCALE:
        raise ValueError("a number that float32 can hold")
    return scale


def _check(call: Call) -> None:
    k, groups, top_groups = (call.settings[name] for name in ("k", "groups", "top_groups"))
    if top_groups > groups:
        call.refuse(f"top_groups must be at most groups = {groups}, got {top_groups}")
    if (experts := call.sizes.get("experts")) is None:
        return
    if experts % groups:
        call.refuse(f"groups must divide the {experts} experts of logits, got {groups}")
    if k > (eligible := experts // groups * top_groups):
        within = f" in top_groups = {top_groups} of {groups} groups" * (groups > 1)
        call.refuse(f"k must be at most {eligible}, the experts of logits{within}, got {k}")
    if top_groups < groups and experts == groups:
        call.refuse(f"groups must leave each group two of the {experts} experts, whose sum ranks it, got {groups}")


_PRECISE, _FLOAT32 = Input(dtypes=FLOATS, precise=True), Input(dtypes=["float32"])


@library.operator(
    "ms_ops::moe_top_k",
    "logits[tokens experts], bias[experts] -> probs[tokens k], ids[tokens k], scores[tokens experts]",
    split=["tokens"],
    inputs={"logits": _PRECISE, "bias": _PRECISE},
    outputs={"probs": Output(dtype="float32"), "ids": Output(dtype="int32"), "scores": Output(dtype="float32")},
    settings={name: Setting(library.positive) for name in ("k", "groups", "top_groups")} | {"scale": Setting(_scale)},
    check=_check,
    widen=True,
    zero_when_empty=True,
)
def moe_top_k(
    logits: Tensor,
    k: int,
    *,
    score: Literal["softmax", "sigmoid"] = "softmax",
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    normalize: bool = True,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Chooses each token's `k` experts, and their weights, in float32. Differentiable through `probs` and `scores`.

    Args:
        logits: Shape (T, E), in float32, float16 or bfloat16. Mixed precision never rounds them.
        k: How many experts each token gets.
        score: The function that turns the logits into scores.
        bias: Shape (E,), in any of those dtypes. It is added to the scores for the choice only, and has no gradient.
        groups: The experts form this many equal runs. A run is worth the sum of its two best biased scores.
        top_groups: Only the experts of this many best runs are eligible.
        normalize: Whether the chosen scores are divided by their sum.
        scale: A last factor of `probs`.

    Returns:
        `(probs, ids, scores)`: float32 (T, k), int32 (T, k) and float32 (T, E). The best expert comes first, and a tie
        goes to the lower id.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape does not fit, `groups` does not divide E, or fewer than `k` experts are eligible.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> probs, ids, _ = ms_ops.moe_top_k(ms.Tensor([[0.0, 3.0, 1.0, 3.0]]), 2)
        >>> probs.asnumpy().tolist(), ids.asnumpy().tolist()
        ([[0.5, 0.5]], [[1, 3]])
    """
    scores = mint.softmax(logits, 1) if score == "softmax" else mint.sigmoid(logits)
    ids = formulas.choose(scores, bias, k, groups, top_groups)
    return formulas.scaled(formulas.weights(scores, ids, normalize), scale), ids, scores


@library.operator(
    "ms_ops::moe_top_k_grad",
    "d_probs[tokens k], d_scores[tokens experts], logits[=d_scores], probs[=d_probs], ids[=d_probs], scores[=d_scores]"
    " -> d_logits[=logits]",
    split=["tokens"],
    inputs=dict.fromkeys(("d_probs", "d_scores", "probs", "scores"), _FLOAT32)
    | {"logits": _PRECISE, "ids": Input(dtypes=["int32"])},
    outputs={"d_logits": Output(like="logits")},
    zero_when_empty=True,
)
def moe_top_k_grad(
    d_probs: Tensor,
    d_scores: Tensor | None,
    logits: Tensor,
    probs: Tensor,
    ids: Tensor,
    scores: Tensor,
    score: str,
    normalize: bool,
    scale: float,
) -> Tensor:
    """`probs`, `ids` and `scores` must be what `moe_top_k` made of `logits`, which gets their whole second order."""
    wide = ascend_gradient.d_logits(d_probs, d_scores, probs, ids, scores, score, normalize, scale)
    return wide.astype(logits.dtype)


_grad = moe_top_k_grad.local()


@moe_top_k.backward
def _backward(
    d_probs: Tensor,
    d_scores: Tensor | None,
    logits: Tensor,
    probs: Tensor,
    ids: Tensor,
    scores: Tensor,
    score: str,
    normalize: bool,
    scale: float,
) -> tuple[Tensor, None]:
    return _grad(d_probs, d_scores, logits, probs, ids, scores, score, normalize, scale), None


@moe_top_k_grad.backward
def _grad_backward(
    direction: Tensor,
    d_probs: Tensor,
    d_scores: Tensor | None,
    ids: Tensor,
    scores: Tensor,
    score: str,
    normalize: bool,
    scale: float,
) -> tuple[Tensor, Tensor | None, Tensor, None, None, None]:
    for_probs, for_scores, for_logits = formulas.second_order(
        direction.astype(float32), d_probs, d_scores, ids, scores, score, normalize, scale
    )
    return for_probs, None if d_scores is None else for_scores, for_logits.astype(direction.dtype), None, None, None


moe_top_k.cpu_kernel(None, "moe_top_k")
moe_top_k_grad.cpu_kernel(None, "moe_top_k_grad", omits=["probs"])

MoeTopK = moe_top_k.cell(
    "MoeTopK",
    """`moe_top_k` as a Cell, called with `(logits, bias=None)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> router = ms_ops.nn.MoeTopK(1, score="sigmoid", normalize=False)
        >>> probs, ids, _ = router(ms.Tensor([[1.0, 0.0]]), ms.Tensor([0.0, 0.5]))
        >>> probs.asnumpy().tolist(), ids.asnumpy().tolist()
        ([[0.5]], [[1]])
    """,
)
