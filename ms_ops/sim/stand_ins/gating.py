"""The router of a mixture of experts, with the limits that CANN's source has on every chip."""

import numpy as np

from .._stand_in import stand_in
from ._formula import Array, in_range, put, require, wide
from ._special import sigmoid

_MOST_EXPERTS, _GROUP_MULTIPLE = 2048, 32


def _ranked(values: Array) -> Array:
    """Best first, and ties in order. NaN leads, as in aclnnSort; CANN does not say where this kernel puts it."""
    return np.lexsort((-np.nan_to_num(values, posinf=np.inf, neginf=-np.inf), ~np.isnan(values)))


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _eligible(values: Array, top_groups: int, groups: int, by_two_best: int) -> Array:
    runs = values.reshape(len(values), groups, -1)
    worth = np.sort(runs)[..., -1 - by_two_best :].sum(2)
    ids = np.arange(values.shape[1]).reshape(groups, -1)
    return ids[np.sort(_ranked(worth)[:, :top_groups])].reshape(len(values), -1)


@stand_in(
    "aclnnMoeGatingTopK(const aclTensor *x, const aclTensor *biasOptional, int64_t k, int64_t kGroup,"
    " int64_t groupCount, int64_t groupSelectMode, int64_t renorm, int64_t normType, bool outFlag,"
    " double routedScalingFactor, double eps, aclTensor *yOut, aclTensor *expertIdxOut, aclTensor *outOut)"
)
def gating_top_k(
    x: Array,
    bias: Array | None,
    k: int,
    top_groups: int,
    groups: int,
    by_two_best: int,
    renorm: int,
    norm_type: int,
    with_scores: bool,
    scale: float,
    eps: float,
    y: Array,
    ids: Array,
    out: Array,
) -> None:
    require(x.ndim == 2 and x.size > 0, "x must be a matrix with elements")
    tokens, experts = x.shape
    require(y.dtype == x.dtype and (bias is None or bias.dtype == x.dtype), "y and bias must have the dtype of x")
    require(ids.dtype == np.int32 and out.dtype == np.float32, "expertIdxOut must be int32, and outOut float32")
    require(y.shape == ids.shape == (tokens, k) and out.shape == x.shape, "an output has the wrong shape")
    require(bias is None or bias.shape == (experts,), "bias must have one number for each expert")
    require({by_two_best, renorm, norm_type} <= {0, 1}, "groupSelectMode, renorm and normType must be 0 or 1")
    require(1 <= top_groups <= groups and experts % groups == 0, "kGroup or groupCount does not fit")
    size = experts // groups
    require(size > by_two_best and 1 <= k <= top_groups * size, "the groups are too small")
    padded = groups * -(-size // _GROUP_MULTIPLE) * _GROUP_MULTIPLE if top_groups < groups < experts else experts
    require(padded <= _MOST_EXPERTS, "there are over 2048 experts, with each group padded to a multiple of 32")
    with np.errstate(all="ignore"):
        scores = (sigmoid if norm_type else _softmax)(wide(x)).astype(np.float32)
        values = scores if bias is None else scores + bias.astype(np.float32)  # Ties are those of float32.
        eligible = _eligible(values, top_groups, groups, by_two_best)
        ids[...] = np.take_along_axis(eligible, _ranked(np.take_along_axis(values, eligible, 1))[:, :k], 1)
        picked = np.take_along_axis(wide(scores), ids, 1)
        # The kernel normalises sigmoid scores whatever renorm says.
        put(y, scale * (picked / (picked.sum(1, keepdims=True) + eps) if renorm or norm_type else picked))
    out[...] = scores if with_scores else np.nan


@stand_in(
    "aclnnMoeGatingTopKBackward(const aclTensor *xNorm, const aclTensor *gradY, const aclTensor *expertIdx,"
    " int64_t renorm, int64_t normType, double routedScalingFactor, double eps, aclTensor *out)"
)
def gating_top_k_backward(
    scores: Array, dy: Array, ids: Array, renorm: int, norm_type: int, scale: float, eps: float, out: Array
) -> None:
    require(norm_type == 1, "normType must be 1, the sigmoid")
    require(scores.ndim == 2 and 2 <= scores.shape[1] <= _MOST_EXPERTS, "xNorm must have 2 to 2048 experts")
    require(scores.dtype == np.float32 and ids.dtype == np.int32, "xNorm must be float32, and expertIdx int32")
    require(out.dtype == dy.dtype and out.shape == scores.shape, "out must have gradY's dtype and xNorm's shape")
    require(dy.ndim == 2 and dy.shape == ids.shape and len(dy) == len(scores), "gradY or expertIdx does not fit")
    require(1 <= dy.shape[1] <= scores.shape[1], "K must be from 1 to the number of experts")
    scores, dy = wide(scores), wide(dy) * scale
    with np.errstate(all="ignore"):
        picked, d_scores = np.take_along_axis(scores, in_range(ids, scores.shape[1]), 1), np.zeros_like(scores)
        total = picked.sum(1, keepdims=True) + eps
        np.put_along_axis(d_scores, ids, (dy - (dy * picked / total).sum(1, keepdims=True)) / total, 1)
        put(out, d_scores * scores * (1 - scores))
