"""RoPE with tables that may be narrower than the head, or float32 beside half precision. For `apply_rotary`.

The CPU kernels take such tables. CANN rotates whole heads in one dtype, so the bodies prepare those.
"""

from __future__ import annotations

from mindspore import Tensor, float32, mint, ops

from ... import library
from ...library import FLOATS, Call, Input, Output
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


def covers_the_head(table: Tensor, tensor: Tensor) -> bool:
    """Whether that is certain while a graph compiles."""
    width, head = table.shape[-1], tensor.shape[-1]
    return ops.isconstant((width, head)) and width == head


def _rotated_part(tensor: Tensor, table: Tensor) -> Tensor:
    return (tensor if covers_the_head(table, tensor) else tensor[..., : table.shape[-1]]).astype(table.dtype)


def _with_the_rest(part: Tensor, tensor: Tensor, table: Tensor) -> Tensor:
    part = part.astype(tensor.dtype)
    return part if covers_the_head(table, tensor) else mint.cat((part, tensor[..., table.shape[-1] :]), -1)


@library.operator(
    "ms_ops::partial_rotary_position_embedding",
    f"x[... head], {_TABLES} -> y[=x]",
    inputs={"x": Input(dtypes=FLOATS, ranks=_RANKS, saved_for=["cos", "sin"]), **_TABLE_INPUTS},
    settings=SETTINGS,
    check=_check,
    label=_LABEL,
)
def _partial_rope(x: Tensor, cos: Tensor, sin: Tensor, mode: int) -> Tensor:
    return _with_the_rest(rope(_rotated_part(x, cos), cos, sin, mode), x, cos)


@library.operator(
    "ms_ops::partial_rotary_position_embedding_grad",
    f"dy[... head], {_TABLES} -> dx[=dy]",
    inputs={"dy": _FLOATS, **_TABLE_INPUTS},
    settings=SETTINGS,
    check=_check,
    label=_LABEL,
)
def _partial_grad(dy: Tensor, cos: Tensor, sin: Tensor, mode: int) -> Tensor:
    return _with_the_rest(rope_grad(_rotated_part(dy, cos), cos, sin, None, mode)[0], dy, cos)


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
def _partial_table_grad(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor, mode: int) -> tuple[Tensor, Tensor]:
    return table_grad(_rotated_part(dy, cos), cos, sin, _rotated_part(x, cos), mode)


partial_rope, _input_grad, _table_grad = _partial_rope.local(), _partial_grad.local(), _partial_table_grad.local()


@_partial_rope.backward
def _backward(dy: Tensor, x: Tensor, cos: Tensor, sin: Tensor, mode: int) -> tuple[Tensor | None, ...]:
    dcos, dsin = _table_grad(dy, cos, sin, x, mode) if library.needs_gradient(cos, sin) else (None, None)
    return _input_grad(dy, cos, sin, mode), dcos, dsin


@_partial_grad.backward
def _grad_backward(ddx: Tensor, dy: Tensor, cos: Tensor, sin: Tensor, mode: int) -> tuple[Tensor, ...]:
    return (partial_rope(ddx, cos, sin, mode),) + _table_grad(dy, cos, sin, ddx, mode)


def _rotated_only(tensor: Tensor, table: Tensor) -> Tensor:
    """The channels that pass through do not depend on the tables."""
    wide, width = tensor.astype(float32), table.shape[-1]
    return mint.cat((wide[..., :width], ops.zeros_like(wide[..., width:])), -1).astype(tensor.dtype)


@_partial_table_grad.backward
def _table_grad_backward(ddcos: Tensor, ddsin: Tensor, dy: Tensor, x: Tensor, mode: int) -> tuple[Tensor | None, ...]:
    d_dy, d_x = partial_rope(x, ddcos, ddsin, mode), _input_grad(dy, ddcos, ddsin, mode)
    return _rotated_only(d_dy, ddcos), None, None, _rotated_only(d_x, ddcos)


_partial_rope.cpu_kernel(None, "rope")
_partial_grad.cpu_kernel(None, "rope_grad")
_partial_table_grad.cpu_kernel(None, "rope_table_grad")
