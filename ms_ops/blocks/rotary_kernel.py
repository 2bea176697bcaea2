"""`apply_rotary` as one CPU kernel, which reads the tables as they are.

It takes q and k together, because a CPU graph could not add up two gradients of a bfloat16 table. The bodies say
what the kernels compute.
"""

from __future__ import annotations

from dataclasses import replace

import mindspore as ms
from mindspore import Tensor

from .. import library
from ..library import Call, Input, Output, Rule
from ..ops.rope.partial import rotated_channels_only
from . import rotary_rule
from .rotary_rule import INPUTS, OUTPUTS, SETTINGS
from .rotary_steps import SEQUENCE_AXES, Sections, rotated_in_steps

_Pair = tuple[Tensor, Tensor | None]
_Gradients = tuple[Tensor | None, ...]


def _rule(call: Call) -> Rule:
    """They run on one rank's tensors."""
    return Rule(rotary_rule.rule(call).dims)


def _gradients_of_the_steps(
    dq: Tensor, dk: Tensor | None, q: Tensor, k: Tensor | None, cos: Tensor, sin: Tensor, *others: object
) -> tuple[Tensor, ...]:
    """Those of q, k, cos and sin."""

    def weighted_sum(q: Tensor, k_or_q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        rotated_q, rotated_k = rotated_in_steps(q, None if k is None else k_or_q, cos, sin, *others)  # type: ignore[arg-type]
        return (rotated_q * dq).sum() + (0 if rotated_k is None else (rotated_k * dk).sum())

    # Copies, because autograd would take one tensor that is passed twice for one variable.
    return ms.grad(weighted_sum, (0, 1, 2, 3))(q * 1, (q if k is None else k) * 1, cos * 1, sin * 1)


@library.operator(
    "ms_ops::rotate_queries_and_keys", _rule, inputs=INPUTS, outputs=OUTPUTS, settings=SETTINGS, label="apply_rotary"
)
def _rotate(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None,
    layout: str,
    mode: int,
    rotary_dim: int | None,
    rotary_start: int,
    sections: Sections,
    cast_tables: bool,
    backwards: bool,
) -> _Pair:
    """`backwards` makes it the transpose, which takes and gives gradients."""
    others = (position_ids, layout, mode, rotary_dim, rotary_start, sections, cast_tables)
    if not backwards:
        return rotated_in_steps(q, k, cos, sin, *others)
    dq, dk, _, _ = _gradients_of_the_steps(q, k, q, k, cos, sin, *others)
    return dq, None if k is None else dk


@library.operator(
    "ms_ops::apply_rotary_table_grad",
    _rule,
    inputs={
        "dq": replace(INPUTS["q"], saved_for=None),
        **dict.fromkeys(("dk", "q", "k"), Input(like="dq", ranks=[3, 4])),
        "cos": replace(INPUTS["cos"], saved_for=[]),
        "position_ids": INPUTS["position_ids"],
    },
    outputs=dict.fromkeys(("dcos", "dsin"), Output(like="cos")),
    settings=SETTINGS,
    label="apply_rotary",
)
def _table_gradients(
    dq: Tensor,
    dk: Tensor | None,
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    position_ids: Tensor | None,
    layout: str,
    mode: int,
    rotary_dim: int | None,
    rotary_start: int,
    sections: Sections,
) -> tuple[Tensor, ...]:
    """`cos` gives only the shape and the dtype."""
    others = (position_ids, layout, mode, rotary_dim, rotary_start, sections, False)
    return _gradients_of_the_steps(dq, dk, q, k, cos, cos, *others)[2:]


rotate, _table_grad = _rotate.local(), _table_gradients.local()


@_rotate.backward
def _backward(
    dq: Tensor,
    dk: Tensor | None,
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None,
    layout: str,
    mode: int,
    rotary_dim: int | None,
    rotary_start: int,
    sections: Sections,
    cast_tables: bool,
    backwards: bool,
) -> _Gradients:
    ids, start = position_ids, rotary_start
    of_inputs = rotate(dq, dk, cos, sin, ids, layout, mode, rotary_dim, start, sections, cast_tables, not backwards)
    if not library.needs_gradient(cos, sin):
        return of_inputs + (None, None, None)
    if backwards:
        dq, dk, q, k = q, k, dq, dk
    return of_inputs + _table_grad(dq, dk, q, k, cos, ids, layout, mode, rotary_dim, start, sections) + (None,)


def _rotated_only(pair: _Pair, width: int, start: int) -> _Pair:
    q, k = pair
    return rotated_channels_only(q, width, start), None if k is None else rotated_channels_only(k, width, start)


@_table_gradients.backward
def _table_grad_backward(
    ddcos: Tensor,
    ddsin: Tensor,
    dq: Tensor,
    dk: Tensor | None,
    q: Tensor,
    k: Tensor | None,
    position_ids: Tensor | None,
    layout: str,
    mode: int,
    rotary_dim: int | None,
    rotary_start: int,
    sections: Sections,
) -> _Gradients:
    ids, start, width = position_ids, rotary_start, ddcos.shape[-1] if rotary_dim is None else rotary_dim
    of_upstream = rotate(q, k, ddcos, ddsin, ids, layout, mode, rotary_dim, start, sections, False, False)
    of_inputs = rotate(dq, dk, ddcos, ddsin, ids, layout, mode, rotary_dim, start, sections, False, True)
    return _rotated_only(of_upstream, width, start) + _rotated_only(of_inputs, width, start) + (None, None)


_BY_AXIS = {"sequence_axis": lambda call: SEQUENCE_AXES[call.settings["layout"]]}
_rotate.cpu_kernel(None, "apply_rotary", fixed=_BY_AXIS, omits=["layout"])
_table_gradients.cpu_kernel(None, "apply_rotary_table_grad", fixed=_BY_AXIS, omits=["layout"])
