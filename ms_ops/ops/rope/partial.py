"""RoPE with tables that may be narrower than the head, or float32 beside half precision. Private to `apply_rotary`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from mindspore import Tensor, float32, mint, ops

from ...backends.dispatch import Launch, bind
from ...backends.private_api import any_needs_gradient
from ...core.call import Call
from ...core.declaration import FLOATS, Input, Operator, Rule
from ...core.routes import composed
from . import operators


def _rule(call: Call) -> Rule:
    rule = operators.ROPE.rule(call)
    tables = {name: (*rule.dims[name][:-1], "width") for name in ("cos", "sin", "dcos", "dsin")}
    return replace(rule, dims={**rule.dims, **tables}, whole=("head", "width"))


def _on_first_channels(full_width: Operator) -> Any:
    def build(call: Call) -> Launch:
        run, gives_tables = bind(full_width), "dcos" in call.outputs
        is_narrow = "head" not in call.sizes or call.sizes["head"] != call.sizes.get("width")

        def rotated_part(tensor: Tensor, table: Tensor) -> Tensor:
            return (tensor[..., : table.shape[-1]] if is_narrow else tensor).astype(table.dtype)

        def launch(tensors: Any, settings: Any) -> Any:
            lead, cos, sin = tensors[0], tensors[1], tensors[2]
            if gives_tables:
                return run((rotated_part(lead, cos), cos, sin, rotated_part(tensors[3], cos)), settings)
            rotated = run((rotated_part(lead, cos), cos, sin), settings).astype(lead.dtype)
            return mint.cat((rotated, lead[..., cos.shape[-1] :]), -1) if is_narrow else rotated

        return launch

    return build


def _loosened(full_width: Operator, backward: Any) -> Operator:
    inputs = list(full_width.inputs)
    inputs[1:3] = Input("cos", FLOATS, inputs[0].ranks), Input("sin", "cos", inputs[0].ranks)
    return replace(
        full_width,
        name=f"partial_{full_width.name}",
        public_name="partial rotation",
        inputs=tuple(inputs),
        rule=_rule,
        check=_check,
        ascend=composed("CANN rotates whole heads in one dtype", _on_first_channels(full_width)),
        backward=backward,
    )


def _check(call: Call) -> None:
    lead, width = next(iter(call.inputs)), call.sizes.get("width", 0)
    multiple = 4 if operators.MODES[call.settings["mode"]] == "quarter" else 2
    if width % multiple or width > call.sizes.get("head", width):
        call.refuse(f"the width of cos must be a multiple of {multiple} and at most that of {lead}, got {width}")
    if call.inputs["cos"].dtype not in ("float32", call.inputs[lead].dtype):
        call.refuse(f"cos must be float32 or have the dtype of {lead}, got {call.inputs['cos'].dtype}")


def _backward(tensors: Any, settings: Any, y: Tensor, dy: Tensor) -> tuple[Any, ...]:
    x, cos, sin = tensors
    tables = _table_grad((dy, cos, sin, x), settings) if any_needs_gradient(cos, sin) else (None, None)
    return (_input_grad((dy, cos, sin), settings),) + tables


def _input_grad_backward(tensors: Any, settings: Any, dx: Tensor, ddx: Tensor) -> tuple[Any, ...]:
    dy, cos, sin = tensors
    return (partial_rope((ddx, cos, sin), settings),) + _table_grad((dy, cos, sin, ddx), settings)


def _rotated_only(tensor: Tensor, table: Tensor) -> Tensor:
    """The channels that pass through do not depend on the tables."""
    wide, width = tensor.astype(float32), table.shape[-1]
    return mint.cat((wide[..., :width], ops.zeros_like(wide[..., width:])), -1).astype(tensor.dtype)


def _table_grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    dy, cos, _, x = tensors
    d_dy, d_x = partial_rope((x,) + gradients, settings), _input_grad((dy,) + gradients, settings)
    return _rotated_only(d_dy, cos), None, None, _rotated_only(d_x, cos)


partial_rope = bind(_loosened(operators.ROPE, _backward))
_input_grad = bind(_loosened(operators.INPUT_GRAD, _input_grad_backward))
_table_grad = bind(_loosened(operators.TABLE_GRAD, _table_grad_backward))
