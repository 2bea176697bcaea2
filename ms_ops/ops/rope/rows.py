"""Looks up rows of a table on Ascend. Private to `apply_rotary`.

The gradient of MindSpore's `gather` has no aclnn function, and a graph cannot differentiate that of `index_select`.
"""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, float32, mint

from ...backends.dispatch import bind
from ...backends.private_api import index_add
from ...core.declaration import FLOATS, Input, Kernel, Operator, Output, Rule
from ...core.routes import composed

_TABLE, _ROWS = ("positions", "width"), ("tokens", "width")
_RULE = Rule({"table": _TABLE, "summed": _TABLE, "ids": ("tokens",), "rows": _ROWS}, whole=("positions",))
_INPUTS = (Input("table", FLOATS, (2,)), Input("ids", ("int64",), (1,)))
_WHY = "MindSpore binds the aclnn function"


def _select(tensors: Any, settings: Any) -> Tensor:
    return mint.index_select(tensors[0], 0, tensors[1])


def _sum(tensors: Any, settings: Any) -> Tensor:
    table, ids, rows = tensors
    return index_add(mint.zeros(table.shape, dtype=float32), 0, ids, rows.astype(float32)).astype(table.dtype)


def _select_backward(tensors: Any, settings: Any, rows: Tensor, gradient: Tensor) -> tuple[Any, ...]:
    return _summed_by_id(tensors + (gradient,), ()), None


def _sum_backward(tensors: Any, settings: Any, summed: Tensor, gradient: Tensor) -> tuple[Any, ...]:
    return None, None, selected_rows((gradient, tensors[1]), ())


selected_rows = bind(
    Operator(
        "selected_rows",
        inputs=_INPUTS,
        outputs=(Output("rows", like="table"),),
        rule=lambda call: _RULE,
        kernel=Kernel(""),
        ascend=composed(_WHY, lambda call: _select),
        backward=_select_backward,
    )
)
_summed_by_id = bind(
    Operator(
        "summed_by_id",
        inputs=(*_INPUTS, Input("rows", "table", (2,))),
        outputs=(Output("summed", like="table"),),
        rule=lambda call: _RULE,
        kernel=Kernel(""),
        ascend=composed(_WHY, lambda call: _sum),
        backward=_sum_backward,
    )
)
