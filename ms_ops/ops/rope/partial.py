"""RoPE with tables that may be narrower than the head, or float32 beside half precision. For `apply_rotary`.

CANN rotates whole heads in one dtype, so the bodies prepare those. `start` is the first rotated channel, and counts
from the end of the head if it is negative.
"""

from __future__ import annotations

from mindspore import Tensor, float32, mint, ops

from ... import library
from ...library import FLOATS, Call, Input, Output
from ..private_primitives import split_into_copies
from ..shapes import surely_equal
from .operators import SETTINGS, channel_multiple, rope, rope_grad, table_grad

_TABLES, _LABEL = "cos[...? width], sin[=cos]", "partial rotation"
_RANKS = (3, 4)
_FLOATS = Input(dtypes=FLOATS, ranks=_RANKS)
_TABLE_INPUTS = {"cos": _FLOATS, "sin": Input(like="cos", ranks=_RANKS)}


def _check(call: Call) -> None:
    lead, width, multiple = next(iter(call.inputs)), call.sizes.get("width", 0), channel_multiple(call)
    if width % multiple or width > call.sizes.get("head", width):
        call.refuse(f"the width of cos must be a multiple of {multiple} and at most that of {lead}, got {width}")
    if call.inputs["cos"].dtype not in ("float32", call.inputs[lead].dtype):
        call.refuse(f"cos must be float32 or have the dtype of {lead}, got {call.inputs['cos'].dtype}")


def _pieces(tensor: Tensor, width: int, start: int) -> tuple[tuple[Tensor, ...], Tensor, tuple[Tensor, ...]]:
    """The channels before the rotated ones, those, and the channels after. A piece that is surely empty is left out."""
    head = tensor.shape[-1]
    first = start if start >= 0 else head + start
    if surely_equal(width, head):
        return (), tensor, ()
    if library.is_compiling() and not ops.isconstant((width, head)):
        return (tensor[..., :first],), tensor[..., first : first + width], (tensor[..., first + width :],)
    rest, split = head - first - width, split_into_copies if library.is_compiling() else mint.split
    if first == 0:
        part, after = split(tensor, (width, rest), -1)
        return (), part, (after,)
    if rest == 0:
        before, part = split(tensor, (first, width), -1)
        return (before,), part, ()
    before, part, after = split(tensor, (first, width, rest), -1)
    return (before,), part, (after,)


def _as(tensor: Tensor, model: Tensor) -> Tensor:
    return tensor if tensor.dtype == model.dtype else tensor.astype(model.dtype)


def _joined(pieces: tuple[Tensor, ...]) -> Tensor:
    return mint.cat(pieces, -1) if len(pieces) > 1 else pieces[0]


def rotated_channels_only(tensor: Tensor, width: int, start: int) -> Tensor:
    """With zeros for the channels that pass through, which do not depend on the tables."""
    wide = tensor.astype(float32)
    before, _, after = _pieces(ops.zeros_like(wide), width, start)
    return _joined(before + (_pieces(wide, width, start)[1],) + after).astype(tensor.dtype)


@library.operator(
    "ms_ops::partial_rotary_position_embedding",
    f"x[... head], {_TABLES} -> y[=x]",
    inputs={"x": Input(dtypes=FLOATS, ranks=_RANKS, saved_for=["cos", "sin"]), **_TABLE_INPUTS},
    settings=SETTINGS,
    check=_check,
    label=_LABEL,
)
def partial_rotation(x: Tensor, cos: Tensor, sin: Tensor, mode: int, start: int = 0) -> Tensor:
    before, part, after = _pieces(x, cos.shape[-1], start)
    return _joined(before + (_as(rope(_as(part, cos), cos, sin, mode), x),) + after)


@library.operator(
    "ms_ops::partial_rotary_position_embedding_grad",
    f"dy[... head], {_TABLES} -> dx[=dy]",
    inputs={"dy": _FLOATS, **_TABLE_INPUTS},
    settings=SETTINGS,
    check=_check,
    label=_LABEL,
)
def partial_rotation_grad(dy: Tensor, cos: Tensor, sin: Tensor, mode: int, start: int = 0) -> Tensor:
    before, part, after = _pieces(dy, cos.shape[-1], start)
    return _joined(before + (_as(rope_grad(_as(part, cos), cos, sin, None, mode)[0], dy),) + after)


@library.operator(
    "ms_ops::partial_rotary_position_embedding_table_grad",
    f"dy[... head], {_TABLES}, x[=dy] -> dcos[=cos], dsin[=cos]",
    inputs={"dy": _FLOATS, **_TABLE_INPUTS, "x": Input(like="dy", ranks=_RANKS)},
    outputs={"dcos": Output(like="cos"), "dsin": Output(like="sin")},
    settings=SETTINGS,
    check=_check,
    label=_LABEL,
    zero_when_empty=True,
)
def _partial_table_grad(
    dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor, mode: int, start: int = 0
) -> tuple[Tensor, Tensor]:
    dy, x = _pieces(dy, cos.shape[-1], start)[1], _pieces(x, cos.shape[-1], start)[1]
    return table_grad(_as(dy, cos), cos, sin, _as(x, cos), mode)


partial_rope, _input_grad = partial_rotation.local(), partial_rotation_grad.local()
_table_grad = _partial_table_grad.local()
_Gradients = tuple[Tensor | None, ...]


@partial_rotation.backward
def _backward(dy: Tensor, x: Tensor, cos: Tensor, sin: Tensor, mode: int, start: int) -> _Gradients:
    dcos, dsin = _table_grad(dy, cos, sin, x, mode, start) if library.needs_gradient(cos, sin) else (None, None)
    return _input_grad(dy, cos, sin, mode, start), dcos, dsin


@partial_rotation_grad.backward
def _grad_backward(ddx: Tensor, dy: Tensor, cos: Tensor, sin: Tensor, mode: int, start: int) -> _Gradients:
    return (partial_rope(ddx, cos, sin, mode, start),) + _table_grad(dy, cos, sin, ddx, mode, start)


@_partial_table_grad.backward
def _table_grad_backward(ddcos: Tensor, ddsin: Tensor, dy: Tensor, x: Tensor, mode: int, start: int) -> _Gradients:
    d_dy, d_x = partial_rope(x, ddcos, ddsin, mode, start), _input_grad(dy, ddcos, ddsin, mode, start)
    width = ddcos.shape[-1]
    return rotated_channels_only(d_dy, width, start), None, None, rotated_channels_only(d_x, width, start)
