"""The dispatcher's operators as version 1 declared them, with three settings. Its MindIR files ask these for shapes."""

from __future__ import annotations

from mindspore import Tensor

from .. import library
from ..library import Output
from ..ops.moe.operators import MATRIX
from . import dispatcher
from .local_dispatch import Window, from_rows
from .sort_keys import KEY_OUTPUTS, ROUTING, SETTINGS, derive_sizes, keys_rule, sort_keys

_SETTINGS = {name: SETTINGS[name] for name in ("num_experts", "capacity", "local_experts")}
_todays_dispatch = dispatcher._dispatch.local()


@library.operator(
    "ms_ops::moe_route",
    keys_rule,
    inputs={"routing": ROUTING},
    outputs=KEY_OUTPUTS,
    settings=_SETTINGS,
    check=derive_sizes,
    label="MoeDispatcher.route",
)
def _route(routing: Tensor, num_experts: int, capacity: int | None, local_experts: Window) -> tuple[Tensor, ...]:
    return sort_keys(routing, None, num_experts, capacity, local_experts, "position", 1)


@library.operator(
    "ms_ops::MoeDispatcher.dispatch",
    dispatcher.rule,
    inputs={"tokens": MATRIX, "routing": ROUTING},
    outputs=dispatcher.DISPATCH_OUTPUTS,
    settings=_SETTINGS,
    check=dispatcher.check_dispatch,
)
def _dispatch(
    tokens: Tensor, routing: Tensor, num_experts: int, capacity: int | None, local_experts: Window
) -> tuple[Tensor, ...]:
    return _todays_dispatch(tokens, routing, None, num_experts, capacity, local_experts, "position", 1, False)[:4]


@library.operator(
    "ms_ops::MoeDispatcher.combine",
    dispatcher.rule,
    inputs=dispatcher.COMBINE_INPUTS,
    outputs={"combined": Output()},
    settings=_SETTINGS,
)
def _combine(
    rows: Tensor,
    sorted_indices: Tensor,
    kept: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    local_experts: Window,
) -> Tensor:
    return from_rows(rows, (sorted_indices, kept), probs, (num_experts, capacity, local_experts, "position", 1))
