"""Adds rows of zeros to a matrix, or takes them off again. Private to the building blocks.

MindSpore's own concat and slice lack bfloat16 on CPU, second gradients, or the gradient of an empty matrix.
"""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, mint, ops

from ..backends.dispatch import bind
from ..core.call import Call
from ..core.declaration import FLOATS, Input, Kernel, Operator, Output, Rule, Setting
from ..core.routes import composed
from ..core.settings import integer

_RULE = Rule({"matrix": ("rows", "width"), "resized": ("new rows", "width")}, whole=("rows", "new rows"))


def _check(call: Call) -> None:
    if "rows" in call.sizes:
        call.sizes["new rows"] = call.sizes["rows"] + call.settings["count"]
        if call.sizes["new rows"] < 0:
            call.refuse(f"matrix must have at least {-call.settings['count']} rows, got {call.sizes['rows']}")


def _composed(tensors: Any, settings: Any) -> Tensor:
    (matrix,), (count,) = tensors, settings
    if count < 0:
        return ops.slice(matrix, (0, 0), (matrix.shape[0] + count, matrix.shape[1]))
    return mint.cat((matrix, mint.zeros((count, matrix.shape[1]), dtype=matrix.dtype)))


def _backward(tensors: Any, settings: Any, resized: Tensor, gradient: Tensor) -> tuple[Any, ...]:
    return (add_filler_rows((gradient,), (-settings[0],)),)


add_filler_rows = bind(
    Operator(
        "add_filler_rows",
        public_name="MoeDispatcher's padding",
        inputs=(Input("matrix", FLOATS, (2,), saved_for=()),),
        settings=(Setting("count", integer),),  # negative to take rows off
        outputs=(Output("resized", like="matrix"),),
        rule=lambda call: _RULE,
        check=_check,
        kernel=Kernel("add_filler_rows"),
        ascend=composed("CANN has no function for it", lambda call: _composed),
        backward=_backward,
    )
)
