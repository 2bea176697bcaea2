"""Rotary position embedding. It is linear in x and in (cos, sin), so three operators give every order of gradient."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from mindspore import Tensor

from ...backends.dispatch import bind
from ...backends.private_api import any_needs_gradient
from ...core.call import Call
from ...core.declaration import FLOATS, Dim, Input, Kernel, Operator, Output, Rule, Setting, numbered_axes
from ...core.settings import numbered
from ..add_n import local_add_n
from . import ascend

MODES = ("half", "interleave", "quarter", "interleave-half")
_RANKS = (3, 4)
_TABLES = ("cos", "sin")


def _rule(call: Call) -> Rule:
    rank = len(call.shape(next(iter(call.inputs))))
    full = (*numbered_axes(rank - 1), "head")
    table: list[Dim] = list(full)
    for axis, size in enumerate(call.shape("cos")[:-1][: rank - 1]):
        if size == 1:
            table[axis] = 1
        elif size is None:  # may yet turn out to be 1
            table[axis] = f"table axis {axis}"
    return Rule(
        dict.fromkeys(("x", "y", "dy", "dx"), full) | dict.fromkeys(("cos", "sin", "dcos", "dsin"), tuple(table)),
        whole=("head",),
        summed=full[:-1],  # by the gradients of a broadcast table
        like={f"table axis {axis}": f"axis {axis}" for axis in range(rank - 1)},
        note="Each axis of cos but the last may also be 1, and sin has the shape of cos.",
    )


def _check(call: Call) -> None:
    name, mode = next(iter(call.inputs)), MODES[call.settings["mode"]]
    multiple = 4 if mode == "quarter" else 2
    if call.sizes.get("head", 0) % multiple:
        call.refuse(
            f"the last axis of {name} must be a multiple of {multiple} in mode {mode!r}, got shape {call.shape(name)}"
        )


def _backward(tensors: Any, settings: Any, y: Tensor, dy: Tensor) -> tuple[Any, ...]:
    x, cos, sin = tensors
    # Two operators, because the tables are usually constants.
    tables = table_grad((dy, cos, sin, x), settings) if any_needs_gradient(cos, sin) else (None, None)
    return (input_grad((dy, cos, sin), settings),) + tables


def _input_grad_backward(tensors: Any, settings: Any, dx: Tensor, ddx: Tensor) -> tuple[Any, ...]:
    dy, cos, sin = tensors
    return (rope((ddx, cos, sin), settings),) + table_grad((dy, cos, sin, ddx), settings)


def _table_grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    dy, _, _, x = tensors
    return rope((x,) + gradients, settings), None, None, input_grad((dy,) + gradients, settings)


def _full_grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    through_dx, d_cos, d_sin = _input_grad_backward(tensors[:3], settings, outputs[0], gradients[0])
    through_tables, _, _, d_x = _table_grad_backward(tensors, settings, outputs[1:], gradients[1:])
    return local_add_n((through_dx, through_tables), ()), d_cos, d_sin, d_x


def _inputs(first: str, *others: str) -> tuple[Input, ...]:
    rest = (Input(name, first, _RANKS, precise=name in _TABLES, may_broadcast=name in _TABLES) for name in others)
    return (Input(first, FLOATS, _RANKS, saved_for=_TABLES if first == "x" else None), *rest)


ROPE = Operator(
    "rotary_position_embedding",
    inputs=_inputs("x", "cos", "sin"),
    settings=(Setting("mode", numbered(*MODES)),),
    outputs=(Output("y", like="x"),),
    rule=_rule,
    check=_check,
    kernel=Kernel("rope", settings={"mode": "mode"}),
    ascend=ascend.FORWARD,
    backward=_backward,
)
INPUT_GRAD = replace(
    ROPE,
    name="rotary_position_embedding_input_grad",
    public_name="rotary_position_embedding_grad",
    inputs=_inputs("dy", "cos", "sin"),
    outputs=(Output("dx", like="dy"),),
    kernel=replace(ROPE.kernel, name="rope_grad"),
    ascend=ascend.BACKWARD,
    backward=_input_grad_backward,
)
TABLE_GRAD = replace(
    INPUT_GRAD,
    name="rotary_position_embedding_table_grad",
    inputs=_inputs("dy", "cos", "sin", "x"),
    outputs=(Output("dcos", like="cos"), Output("dsin", like="sin")),
    kernel=replace(ROPE.kernel, name="rope_table_grad"),
    backward=_table_grad_backward,
)
FULL_GRAD = replace(
    TABLE_GRAD,
    name="rotary_position_embedding_grad",
    outputs=INPUT_GRAD.outputs + TABLE_GRAD.outputs,
    kernel=replace(ROPE.kernel, name="rope_full_grad"),
    backward=_full_grad_backward,
)
rope, input_grad, table_grad = map(bind, (ROPE, INPUT_GRAD, TABLE_GRAD))
