"""Rotary position embedding. It is linear in x and in (cos, sin), so three operators give every order of gradient."""

from __future__ import annotations

from mindspore import Tensor

from ... import library
from ...library import FLOATS, Call, Input, Output, Setting
from ..add_n import local_add_n
from . import formulas
from .formulas import INTERLEAVE, MODES, QUARTER

SETTINGS = {"mode": Setting(library.numbered(*MODES))}
_RANKS = (3, 4)


def channel_multiple(call: Call) -> int:
    return 4 if call.settings["mode"] == QUARTER else 2


def _check(call: Call) -> None:
    name, mode, multiple = next(iter(call.inputs)), MODES[call.settings["mode"]], channel_multiple(call)
    if call.sizes.get("head", 0) % multiple:
        call.refuse(
            f"the last axis of {name} must be a multiple of {multiple} in mode {mode!r}, got shape {call.shape(name)}"
        )


def _tables_like(first: str) -> dict[str, Input]:
    return dict.fromkeys(("cos", "sin"), Input(like=first, ranks=_RANKS, precise=True, pads_at="start"))


_GRADIENT_RULE = "dy[... head], cos[...? head], sin[=cos], x[=dy] -> dx[=dy], dcos[=cos], dsin[=cos]"
_GRADIENT_INPUTS = _tables_like("dy") | {
    "dy": Input(dtypes=FLOATS, ranks=_RANKS, pads_at="start"),
    "x": Input(like="dy", ranks=_RANKS, pads_at="start"),
}


@library.operator(
    "ms_ops::rotary_position_embedding",
    "x[... head], cos[...? head], sin[=cos] -> y[=x]",
    split=["..."],
    inputs={"x": Input(dtypes=FLOATS, ranks=_RANKS, saved_for=["cos", "sin"], pads_at="start")} | _tables_like("x"),
    settings=SETTINGS,
    check=_check,
    widen=True,
)
def rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int | str = 0) -> Tensor:
    """Rotates pairs of channels of `x`: `x * cos + rotate(x) * sin`, in one pass. Differentiable in all three.

    Args:
        x: Rank 3 or 4, in float32, float16 or bfloat16, in any layout whose last axis is the head dimension D.
        cos: The rank of `x`, in its dtype or float32, or in half precision beside a float32 `x`. The last axis is D,
            and each other is 1 or that of `x`.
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
    assert isinstance(mode, int)
    if mode > INTERLEAVE:
        return formulas.as_half(x, cos, sin, mode, formulas.rotated)
    return formulas.rotated(x, cos, sin, mode)


@library.operator(
    "ms_ops::rotary_position_embedding_grad",
    _GRADIENT_RULE,
    summed=["..."],
    inputs=_GRADIENT_INPUTS,
    outputs={"dcos": Output(like="cos", needs="x"), "dsin": Output(like="sin", needs="x")},
    settings=SETTINGS,
    check=_check,
    widen=True,
    zero_when_empty=True,
)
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
    assert isinstance(mode, int)
    if mode > INTERLEAVE:
        return formulas.gradients_as_half(dy, cos, sin, x, mode, formulas.gradients)
    return formulas.gradients(dy, cos, sin, x, mode)


@library.operator(
    "ms_ops::rotary_position_embedding_table_grad",
    _GRADIENT_RULE,
    summed=["..."],
    inputs=_GRADIENT_INPUTS,
    outputs={"dx": Output(scratch=True)},
    settings=SETTINGS,
    check=_check,
    label="rotary_position_embedding_grad",
    widen=True,
    zero_when_empty=True,
)
def rotary_table_grad(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor, mode: int) -> tuple[Tensor, Tensor]:
    """Apart from the gradient of x, because the tables are usually constants."""
    if mode > INTERLEAVE:
        return formulas.gradients_as_half(dy, cos, sin, x, mode, formulas.gradients)[1:]
    return formulas.table_gradients(dy, cos, x, mode)


rope, rope_grad = rotary_position_embedding.local(), rotary_position_embedding_grad.local()
table_grad = rotary_table_grad.local()


@rotary_position_embedding.backward
def _backward(dy: Tensor, x: Tensor, cos: Tensor, sin: Tensor, mode: int) -> tuple[Tensor | None, ...]:
    dcos, dsin = table_grad(dy, cos, sin, x, mode) if library.needs_gradient(cos, sin) else (None, None)
    return rope_grad(dy, cos, sin, None, mode)[0], dcos, dsin


@rotary_table_grad.backward
def _table_grad_backward(ddcos: Tensor, ddsin: Tensor, dy: Tensor, x: Tensor, mode: int) -> tuple[Tensor | None, ...]:
    return rope(x, ddcos, ddsin, mode), None, None, rope_grad(dy, ddcos, ddsin, None, mode)[0]


@rotary_position_embedding_grad.backward
def _grad_backward(
    ddx: Tensor, ddcos: Tensor, ddsin: Tensor, dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None, mode: int
) -> tuple[Tensor | None, ...]:
    through_dx = rope(ddx, cos, sin, mode)
    d_cos, d_sin = table_grad(dy, cos, sin, ddx, mode)
    if x is None:
        return through_dx, d_cos, d_sin, None
    through_tables, _, _, d_x = _table_grad_backward(ddcos, ddsin, dy, x, mode)
    return local_add_n((through_dx, through_tables)), d_cos, d_sin, d_x


rotary_position_embedding.cpu_kernel(None, "rope")
rotary_position_embedding_grad.cpu_kernel(None, "rope_full_grad")
rotary_table_grad.cpu_kernel(None, "rope_table_grad")

RotaryPositionEmbedding = rotary_position_embedding.cell(
    "RotaryPositionEmbedding",
    """`rotary_position_embedding` as a Cell, called with `(x, cos, sin)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x, cos, sin = (ms.Tensor([[row]], ms.float32) for row in ([1, 2], [0, 0], [1, 1]))
        >>> ms_ops.nn.RotaryPositionEmbedding("half")(x, cos, sin).asnumpy().tolist()
        [[[-2.0, 1.0]]]
    """,
)
