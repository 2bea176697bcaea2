"""CANN's functions for two special rotations. The limits come from their source, not from a card.

Both want a table row for each token, and neither has a gradient on A2 and A3.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mindspore import Tensor, mint

from ... import library
from ...library import FLOATS, Call, Input, Target
from ..copies import tensor_move
from ..shapes import element_count, reshape
from . import formulas
from .formulas import INTERLEAVE, INTERLEAVE_HALF, regrouped_table
from .layouts import Regrouping
from .operators import rope, rotary_position_embedding
from .partial import partial_rotation, partial_rotation_grad

_FEWEST_HEADS_TO_REPEAT = 8  # With fewer, repeating the tables writes as much as the special kernel saves.
_INTERLEAVE_HALF_HEAD = 64
_FEWEST_POSITIONS_TO_SHARE_OUT = 512  # Below it, aclnnInterleaveRope gives each batch item of BNSD to one core.
_MAX_HEAD_IN_PLACE = 1024


@library.operator(
    "ms_ops::interleave_half_rope", "x[batch heads tokens head], cos[batch 1 tokens head], sin[=cos] -> y[=x]"
)
def _interleave_half(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return formulas.as_half(x, cos, sin, INTERLEAVE_HALF, rope)


@library.operator(
    "ms_ops::interleave_rope_in_place",
    "x[tokens 1 heads head], cos[tokens 1 1 width], sin[=cos] -> x[tokens 1 heads head]",
    inputs={"x": Input(dtypes=FLOATS), "cos": Input(dtypes=FLOATS), "sin": Input(like="cos")},
)
def _interleave_in_place(x: Tensor, cos: Tensor, sin: Tensor, channels: Sequence[int]) -> Tensor:
    first, end = channels
    x[..., first:end] = rope(x[..., first:end].astype(cos.dtype), cos, sin, INTERLEAVE).astype(x.dtype)
    return x


# On 950 it only passes the call on to the general function.
_interleave_half.aclnn(
    "aclnnInterleaveRope(const aclTensor *x, const aclTensor *cos, const aclTensor *sin, aclTensor *y)", not_on=["950"]
)
_interleave_in_place.aclnn(
    """aclnnInplacePartialRotaryMul(const aclTensor *x, const aclTensor *cos, const aclTensor *sin, int64_t mode,
    const aclIntArray *channels)""",
    {"mode": INTERLEAVE},
    takes_views=False,
)
_rotate_to_halves, _rotate_in_place, _copy = _interleave_half.local(), _interleave_in_place.local(), tensor_move.local()


def _leading_sizes(call: Call) -> tuple[list[int], list[int]]:
    """Of x and of the tables, in a static call."""
    x, table = ([size or 0 for size in call.shape(name)[:-1]] for name in (next(iter(call.inputs)), "cos"))
    return x, table


def _by_token(call: Call, heads_axis: int) -> Regrouping | None:
    """Four axes with the tokens first, where the heads are the last axes of x that share a table row."""
    (x, table), head, width = _leading_sizes(call), call.sizes["head"], call.shape("cos")[-1]
    count = max((axis + 1 for axis, size in enumerate(table) if size != 1), default=0)
    tokens, heads = math.prod(x[:count]), math.prod(x[count:])
    repeated = None if tokens == math.prod(table) else (*x[:count], *table[count:], width)
    if repeated and heads < _FEWEST_HEADS_TO_REPEAT:
        return None
    return repeated, (tokens, heads, 1, head) if heads_axis == 1 else (tokens, 1, heads, head), (tokens, 1, 1, width)


def _for_interleave_half(call: Call) -> Regrouping | None:
    (x, table), head = _leading_sizes(call), call.sizes["head"]
    if len(x) == 3 and table[1] == 1 and table[2] >= _FEWEST_POSITIONS_TO_SHARE_OUT:
        return None, (table[0], x[0] * x[1] // table[0], x[2], head), (*table, head)
    return _by_token(call, heads_axis=1)


def _suits_interleave_half(call: Call, target: Target) -> bool:
    if call.settings["mode"] != INTERLEAVE_HALF or target.chip == "950" or not call.is_static:
        return False
    fits = call.inputs["x"].dtype != "float32" and call.sizes["head"] == _INTERLEAVE_HALF_HEAD
    return fits and target.has_function("aclnnInterleaveRope") and bool(_for_interleave_half(call))


def _as_interleave_half(x: Tensor, cos: Tensor, sin: Tensor, shapes: Regrouping) -> Tensor:
    rotated = _rotate_to_halves(reshape(x, shapes[1]), regrouped_table(cos, shapes), regrouped_table(sin, shapes))
    return reshape(rotated, x.shape)


def _suits_a_copy(call: Call, target: Target) -> bool:
    """With tables in the dtype of x it would save nothing."""
    head, dtype = call.sizes["head"], next(iter(call.inputs.values())).dtype
    fits = call.settings["mode"] == INTERLEAVE and head % 2 == 0 and head <= _MAX_HEAD_IN_PLACE
    if not fits or call.inputs["cos"].dtype == dtype:
        return False
    return target.has_function("aclnnInplacePartialRotaryMul") and bool(_by_token(call, heads_axis=2))


def _on_a_copy(x: Tensor, cos: Tensor, sin: Tensor, start: int, shapes: Regrouping) -> Tensor:
    rotated, first = _copy(x), start if start >= 0 else x.shape[-1] + start
    channels = (first, first + cos.shape[-1])
    _rotate_in_place(reshape(rotated, shapes[1]), regrouped_table(cos, shapes), regrouped_table(sin, shapes), channels)
    return rotated


def _grad_on_a_copy(dy: Tensor, cos: Tensor, sin: Tensor, start: int, shapes: Regrouping) -> Tensor:
    """The gradient is the rotation whose sines are negated, and swapped within each pair."""
    pairs = reshape(sin, (element_count(sin.shape) // 2, 2))
    return _on_a_copy(dy, cos, reshape(mint.neg(mint.flip(pairs, (1,))), sin.shape), start, shapes)


def add_detours() -> None:
    rotary_position_embedding.detour(
        "as InterleaveRope",
        "A2 and A3 have mode 3 in a function of its own, for half precision and a head size of 64",
        when=_suits_interleave_half,
        run=_as_interleave_half,
        fixed={"shapes": _for_interleave_half},
    )
    for operator, run in ((partial_rotation, _on_a_copy), (partial_rotation_grad, _grad_on_a_copy)):
        operator.detour(
            "rotated in a copy",
            "CANN rotates interleaved channels in place with float32 tables, which saves widening them",
            when=_suits_a_copy,
            run=run,
            fixed={"shapes": lambda call: _by_token(call, heads_axis=2)},
            eager_only=True,
        )
