"""CANN's functions for special rotations, with the limits that their source has on A2 and A3."""

import numpy as np

from .._stand_in import stand_in
from ._formula import Array, put, require, wide


def _require_tables(x: Array, cos: Array, sin: Array) -> None:
    require(x.ndim == cos.ndim == 4 and x.size > 0, "x and cos must have rank 4, and elements")
    require(sin.shape == cos.shape and sin.dtype == cos.dtype, "sin must be like cos")
    require(len(cos) == len(x), "cos must have the batch of x")


@stand_in("aclnnInterleaveRope(const aclTensor *x, const aclTensor *cos, const aclTensor *sin, aclTensor *out)")
def interleave_rope(x: Array, cos: Array, sin: Array, out: Array) -> None:
    _require_tables(x, cos, sin)
    # CANN refuses float32 too, but here that looks like bfloat16.
    require(x.dtype == cos.dtype == out.dtype, "all tensors must have one dtype")
    require(x.shape[3] == cos.shape[3] == 64 and out.shape == x.shape, "D must be 64, and out shaped like x")
    require(cos.shape[1] == 1 and cos.shape[2] in (1, x.shape[2]), "cos must be B11D or B1SD")
    even, odd = wide(x[..., ::2]), wide(x[..., 1::2])
    with np.errstate(all="ignore"):
        put(out, np.concatenate([even, odd], 3) * wide(cos) + np.concatenate([-odd, even], 3) * wide(sin))


@stand_in(
    "aclnnInplacePartialRotaryMul(const aclTensor *xRef, const aclTensor *cos, const aclTensor *sin,"
    " int64_t rotary_mode, const aclIntArray *partialSlice)"
)
def partial_rotary_mul(x: Array, cos: Array, sin: Array, mode: int, channels: list[int]) -> None:
    _require_tables(x, cos, sin)
    require(mode == 1, "rotary_mode must be 1, interleave")
    require(cos.dtype in (x.dtype, np.float32), "cos must be float32 or have the dtype of xRef")
    require(all(each.flags.c_contiguous for each in (x, cos, sin)), "the tensors must be contiguous")
    require(x.shape[3] % 2 == 0 and x.shape[3] <= 1024, "D must be even and at most 1024")
    require(cos.shape[2] == 1 and cos.shape[1] in (1, x.shape[1]), "cos must be BS1D or B11D")
    first, end = channels or (0, x.shape[3])
    require(0 <= first <= end <= x.shape[3] and (end - first) % 2 == 0, "partialSlice must hold whole pairs of D")
    require(cos.shape[3] == end - first, "cos must be as wide as partialSlice")
    part = wide(x[..., first:end])
    turned = np.stack([-part[..., 1::2], part[..., ::2]], 4).reshape(part.shape)
    with np.errstate(all="ignore"):
        put(x[..., first:end], part * wide(cos) + turned * wide(sin))
