"""RoPE on Ascend. The kernels' limits come from CANN's documents and source, not from a card."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from mindspore import Tensor, ops

from ...library import Call, Target
from ..shapes import element_count, reshape, shaped_like
from . import formulas, special_kernels
from .formulas import INTERLEAVE, Gradients, regrouped_table
from .layouts import Regrouping, Request, accepted, regrouped, repeated_along_one_axis
from .operators import rope, rope_grad, rotary_position_embedding, rotary_position_embedding_grad, rotary_table_grad

_ANY_LAYOUT_AND_MODE = "950"
_MAX_HEAD = {"910B": 895, "910_93": 895, "950": 1024}

rotary_position_embedding.aclnn(
    """aclnnRotaryPositionEmbedding(const aclTensor *x, const aclTensor *cos, const aclTensor *sin, int64_t mode,
    aclTensor *y)"""
)
for _operator in (rotary_position_embedding_grad, rotary_table_grad):
    _operator.aclnn(
        """aclnnRotaryPositionEmbeddingGrad(const aclTensor *dy, const aclTensor *cos, const aclTensor *sin,
        const aclTensor *x, int64_t mode, const aclTensor *dx, const aclTensor *dcos, const aclTensor *dsin)"""
    )
_direct_rope = rotary_position_embedding.local(detours=False)
_direct_grad = rotary_position_embedding_grad.local(detours=False)


def _head_may_be_too_long(call: Call, target: Target) -> bool:
    return "head" not in call.sizes or call.sizes["head"] > _MAX_HEAD[target.chip]


def _refused(call: Call, target: Target) -> bool:
    return target.chip != _ANY_LAYOUT_AND_MODE and not accepted(Request.of(call))


def _has_unknown_table_size(call: Call, target: Target) -> bool:
    return target.chip != _ANY_LAYOUT_AND_MODE and None in call.shape("cos")[:-1]


def _needs_composing(call: Call, target: Target) -> bool:
    if _head_may_be_too_long(call, target):
        return True
    # Summing the gradient of an expanded table would round it twice.
    return "dcos" in call.outputs and (_refused(call, target) or _has_unknown_table_size(call, target))


def _mode_is_missing(call: Call, target: Target) -> bool:
    lacks_it = target.chip != _ANY_LAYOUT_AND_MODE or _head_may_be_too_long(call, target)
    return call.settings["mode"] > INTERLEAVE and lacks_it


def _fits_when_merged(call: Call, target: Target) -> bool:
    return not _head_may_be_too_long(call, target) and _refused(call, target) and bool(regrouped(Request.of(call)))


def _fits_when_repeated(call: Call, target: Target) -> bool:
    return _refused(call, target) and bool(repeated_along_one_axis(Request.of(call)))


def _regrouped(x: Tensor, cos: Tensor, sin: Tensor, mode: int, shapes: Regrouping) -> Tensor:
    return reshape(
        rope(reshape(x, shapes[1]), regrouped_table(cos, shapes), regrouped_table(sin, shapes), mode), x.shape
    )


def _regrouped_grad(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None, mode: int, shapes: Regrouping) -> Gradients:
    """Tables that need a gradient are never repeated."""
    x = None if x is None else reshape(x, shapes[1])
    dx, dcos, dsin = rope_grad(
        reshape(dy, shapes[1]), regrouped_table(cos, shapes), regrouped_table(sin, shapes), x, mode
    )
    if dcos is None or dsin is None:
        return reshape(dx, dy.shape), None, None
    return reshape(dx, dy.shape), reshape(dcos, cos.shape), reshape(dsin, sin.shape)


def _row_per_head(x: Tensor, cos: Tensor, sin: Tensor, head: int) -> tuple[Tensor, Tensor, Tensor]:
    rows = (element_count(x.shape[:-1]), 1, head)
    return (
        reshape(x, rows),
        reshape(ops.broadcast_to(cos, x.shape), rows),
        reshape(ops.broadcast_to(sin, x.shape), rows),
    )


def _expanded(x: Tensor, cos: Tensor, sin: Tensor, mode: int, head: int) -> Tensor:
    rows, cos, sin = _row_per_head(x, cos, sin, head)
    return shaped_like(_direct_rope(rows, cos, sin, mode), x)


def _expanded_grad(dy: Tensor, cos: Tensor, sin: Tensor, mode: int, head: int) -> Gradients:
    rows, cos, sin = _row_per_head(dy, cos, sin, head)
    return shaped_like(_direct_grad(rows, cos, sin, None, mode)[0], dy), None, None


def _fitted_shape(x: Tensor, cos: Tensor, unknown: tuple[bool, ...]) -> tuple[int, ...]:
    shape: tuple[int, ...] = ()
    for axis in range(len(unknown)):
        shape = shape + ((x if unknown[axis] else cos).shape[axis],)
    return shape


def _fitted(x: Tensor, cos: Tensor, sin: Tensor, mode: int, unknown: tuple[bool, ...]) -> Tensor:
    shape = _fitted_shape(x, cos, unknown)
    return _direct_rope(x, ops.broadcast_to(cos, shape), ops.broadcast_to(sin, shape), mode)


def _fitted_grad(dy: Tensor, cos: Tensor, sin: Tensor, mode: int, unknown: tuple[bool, ...]) -> Gradients:
    shape = _fitted_shape(dy, cos, unknown)
    return _direct_grad(dy, ops.broadcast_to(cos, shape), ops.broadcast_to(sin, shape), None, mode)


def _reordered(x: Tensor, cos: Tensor, sin: Tensor, mode: int) -> Tensor:
    return formulas.as_half(x, cos, sin, mode, rope)


def _reordered_grad(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None, mode: int) -> Gradients:
    return formulas.gradients_as_half(dy, cos, sin, x, mode, rope_grad)


def _from_all_gradients(
    dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor, mode: int
) -> tuple[Tensor | None, Tensor | None]:
    return rope_grad(dy, cos, sin, x, mode)[1:]


def _add_detour(
    name: str,
    reason: str,
    when: Callable[[Call, Target], bool],
    forward: Callable[..., Tensor] | None = None,
    backward: Callable[..., Gradients] | None = None,
    fixed: Mapping[str, object] | None = None,
) -> None:
    rotary_position_embedding.detour(name, reason, when=when, run=forward, fixed=fixed)
    rotary_position_embedding_grad.detour(name, reason, when=when, run=backward, fixed=fixed)
    rotary_table_grad.detour(name, reason, when=when, run=backward and _from_all_gradients)


special_kernels.add_detours()
_add_detour(
    "channels reordered",
    "modes 2 and 3 are built from mode 0, because A2 and A3 would silently compute mode 0",
    _mode_is_missing,
    _reordered,
    _reordered_grad,
)
_add_detour(
    "axes merged",
    "the kernel takes this broadcast only with fewer axes",
    _fits_when_merged,
    _regrouped,
    _regrouped_grad,
    {"shapes": lambda call: regrouped(Request.of(call))},
)
_add_detour(
    "composed",
    "the head is too long or of unknown size, or the kernel has no table gradients for this broadcast",
    _needs_composing,
)
_add_detour(
    "tables repeated",
    "the kernel refuses this broadcast or these sizes, but not with a table row for each item of one more axis",
    _fits_when_repeated,
    _regrouped,
    _regrouped_grad,
    {"shapes": lambda call: repeated_along_one_axis(Request.of(call))},
)
_add_detour(
    "tables expanded",
    "the kernel refuses this broadcast or these sizes, or might",
    _refused,
    _expanded,
    _expanded_grad,
    {"head": lambda call: call.sizes["head"]},
)
_add_detour(
    "tables fitted",
    "a table axis of unknown size might be a broadcast that the kernel refuses",
    _has_unknown_table_size,
    _fitted,
    _fitted_grad,
    {"unknown": lambda call: tuple(size is None for size in call.shape("cos"))},
)
