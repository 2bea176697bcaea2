"""Rotary position embedding. It is linear in x and in (cos, sin), so three operators give every order of gradient."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from mindspore import Tensor

from ..backends.dispatch import bind
from ..backends.private_api import any_needs_gradient
from ..core.call import Call
from ..core.declaration import FLOATS, Dim, Input, Kernel, Operator, Output, Rule, Setting
from ..core.settings import numbered
from .add_n import local_add_n
from .cell import OperatorCell

MODES = ("half", "interleave", "quarter", "interleave-half")
_RANKS = (3, 4)


def _rule(call: Call) -> Rule:
    rank = len(call.shape(next(iter(call.inputs))))
    full = (*(f"axis {axis}" for axis in range(rank - 1)), "head")
    table: list[Dim] = list(full)
    for axis, size in enumerate(call.shape("cos")[:-1][: rank - 1]):
        if size == 1:
            table[axis] = 1
        elif size is None:  # may yet turn out to be 1
            table[axis] = f"table axis {axis}"
    return Rule(
        dict.fromkeys(("x", "y", "dy", "dx"), full) | dict.fromkeys(("cos", "sin", "dcos", "dsin"), tuple(table)),
        whole=("head",),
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
    tables = _table_grad((dy, cos, sin, x), settings) if any_needs_gradient(cos, sin) else (None, None)
    return (_input_grad((dy, cos, sin), settings),) + tables


def _input_grad_backward(tensors: Any, settings: Any, dx: Tensor, ddx: Tensor) -> tuple[Any, ...]:
    dy, cos, sin = tensors
    return (_rope((ddx, cos, sin), settings),) + _table_grad((dy, cos, sin, ddx), settings)


def _table_grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    dy, _, _, x = tensors
    return _rope((x,) + gradients, settings), None, None, _input_grad((dy,) + gradients, settings)


def _full_grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    through_dx, d_cos, d_sin = _input_grad_backward(tensors[:3], settings, outputs[0], gradients[0])
    through_tables, _, _, d_x = _table_grad_backward(tensors, settings, outputs[1:], gradients[1:])
    return local_add_n((through_dx, through_tables), ()), d_cos, d_sin, d_x


def _inputs(first: str, *others: str) -> tuple[Input, ...]:
    return (Input(first, FLOATS, _RANKS), *(Input(name, first, _RANKS) for name in others))


ROPE = Operator(
    "rotary_position_embedding",
    inputs=_inputs("x", "cos", "sin"),
    settings=(Setting("mode", numbered(*MODES)),),
    outputs=(Output("y", like="x"),),
    rule=_rule,
    check=_check,
    kernel=Kernel("rope", settings={"mode": "mode"}),
    backward=_backward,
)
INPUT_GRAD = replace(
    ROPE,
    name="rotary_position_embedding_input_grad",
    public_name="rotary_position_embedding_grad",
    inputs=_inputs("dy", "cos", "sin"),
    outputs=(Output("dx", like="dy"),),
    kernel=replace(ROPE.kernel, name="rope_grad"),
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
_rope, _input_grad, _table_grad, _full_grad = map(bind, (ROPE, INPUT_GRAD, TABLE_GRAD, FULL_GRAD))


def rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int | str = 0) -> Tensor:
    """Rotates pairs of channels of `x`: `x * cos + rotate(x) * sin`, in one pass. Differentiable in all three.

    Args:
        x: Rank 3 or 4, in float32, float16 or bfloat16, in any layout whose last axis is the head dimension D.
        cos: The rank and dtype of `x`. The last axis is D, and each other is 1 or that of `x`.
        sin: The shape and dtype of `cos`.
        mode: Which channels pair up. 0 or "half": (j, j + D/2). 1 or "interleave": (2j, 2j + 1). 2 or "quarter":
            "half" on each half of the row. 3 or "interleave-half": reads (2j, 2j + 1) and writes (j, j + D/2).

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        TypeError: If the dtypes differ or are unsupported, or `mode` is neither an int nor a str.
        ValueError: If a shape does not fit, `mode` is unknown, or D is odd (for "quarter", no multiple of 4).

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x = ms.Tensor([[[1, 2, 3, 4]]], ms.float32)
        >>> cos, sin = ms.Tensor([[[0] * 4]], ms.float32), ms.Tensor([[[1] * 4]], ms.float32)
        >>> ms_ops.rotary_position_embedding(x, cos, sin, "interleave").asnumpy().tolist()
        [[[-2.0, 1.0, -4.0, 3.0]]]
    """
    return _rope((x, cos, sin), (mode,))


def rotary_position_embedding_grad(
    dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None = None, mode: int | str = 0
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The gradients of `rotary_position_embedding`, for those who write a backward pass by hand.

    Args:
        dy: The gradient of the output.
        cos: As in the forward call.
        sin: As in the forward call.
        x: The forward input. Only the gradients of `cos` and `sin` need it.
        mode: As in the forward call.

    Returns:
        `(dx, dcos, dsin)`. The last two are summed over the broadcast axes, and are None without `x`.

    Raises:
        TypeError: As the forward call does.
        ValueError: As the forward call does, or if `x` and `dy` differ in shape.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> dy = ms.Tensor([[[1, 2]]], ms.float32)
        >>> cos, sin = ms.Tensor([[[0, 0]]], ms.float32), ms.Tensor([[[1, 1]]], ms.float32)
        >>> dx, dcos, dsin = ms_ops.rotary_position_embedding_grad(dy, cos, sin)
        >>> dx.asnumpy().tolist(), dcos
        ([[[2.0, -1.0]]], None)
    """
    if x is None:
        return _input_grad((dy, cos, sin), (mode,)), None, None
    return _full_grad((dy, cos, sin, x), (mode,))


class RotaryPositionEmbedding(OperatorCell):
    """`rotary_position_embedding` as a Cell, called with `(x, cos, sin)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x, cos, sin = (ms.Tensor([[row]], ms.float32) for row in ([1, 2], [0, 0], [1, 1]))
        >>> ms_ops.nn.RotaryPositionEmbedding("half")(x, cos, sin).asnumpy().tolist()
        [[[-2.0, 1.0]]]
    """

    def __init__(self, mode: int | str = 0) -> None:
        super().__init__(ROPE, mode)

    def construct(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return _rope((x, cos, sin), self._settings)
