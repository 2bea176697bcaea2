"""SwiGLU and its gradient. The gradient has two forms, because CANN's has no place for probs."""

from __future__ import annotations

from mindspore import Tensor, float32, mint, ops

from ... import library
from ...library import FLOATS, Input, Output
from .product import times

_X, _PROBS = Input(dtypes=FLOATS), Input(dtypes=FLOATS, precise=True)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    if library.is_compiling():  # where the rank may be unknown
        return ops.Split(-1, 2)(x)
    width = x.shape[-1] // 2
    return mint.narrow(x, -1, 0, width), mint.narrow(x, -1, width, width)


def _silu(gate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Its value, slope and curvature."""
    opened = mint.sigmoid(gate)
    closed = 1 - opened
    return gate * opened, opened * (1 + gate * closed), opened * closed * (2 + gate * (closed - opened))


def _weighted(rows: Tensor, probs: Tensor | None) -> Tensor:
    return rows if probs is None else rows * ops.expand_dims(probs, -1)


@library.operator(
    "ms_ops::swiglu",
    "x[... 2*h], probs[...] -> y[... h]",
    split=["..."],
    inputs={"x": _X, "probs": _PROBS},
    outputs={"y": Output(like="x")},
    widen=True,
    zero_when_empty=True,
)
def swiglu(x: Tensor, probs: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`, where `gate` is the first half of the last axis and `up` the second, computed in float32.

    Args:
        x: Shape (..., 2F), in float32, float16 or bfloat16.
        probs: Shape (...), in any of those dtypes: a factor for each row, such as the router's weight. It is never
            rounded to the dtype of `x`.

    Returns:
        Shape (..., F), in the dtype of `x`.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If the last axis is odd, or `probs` does not have the other axes of `x`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.swiglu(ms.Tensor([[0, 20, 5, 3]], ms.float32), ms.Tensor([0.5])).asnumpy().tolist()
        [[0.0, 30.0]]
    """
    gate, up = _halves(x)
    return _weighted(gate * mint.sigmoid(gate) * up, probs)


def _gradient(dy: Tensor, x: Tensor) -> Tensor:
    gate, up = _halves(x)
    silu, slope, _ = _silu(gate)
    return mint.cat((dy * up * slope, dy * silu), -1)


@library.operator(
    "ms_ops::swiglu_grad",
    "dy[... h], x[... 2*h] -> dx[=x]",
    split=["..."],
    inputs={"dy": _X, "x": Input(like="dy")},
    widen=True,
    zero_when_empty=True,
)
def swiglu_grad(dy: Tensor, x: Tensor) -> Tensor:
    return _gradient(dy, x)


@library.operator(
    "ms_ops::weighted_swiglu_grad",
    "dy[... h], x[... 2*h], probs[...] -> dx[=x], d_probs[=probs]",
    split=["..."],
    inputs={"dy": _X, "x": Input(like="dy"), "probs": _PROBS},
    outputs={"dx": Output(like="x"), "d_probs": Output(like="probs")},
    widen=lambda call: library.device() == "CPU",  # On Ascend that would launch two more casts.
    zero_when_empty=True,
)
def weighted_swiglu_grad(dy: Tensor, x: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
    # The sum is over unrounded terms, because probs may have all of float32's precision.
    d_probs = mint.sum(times(_plain(x.astype(float32)), dy), -1)
    return _grad(times(dy, ops.expand_dims(probs, -1)), x), d_probs.astype(probs.dtype)


_plain, _grad, _weighted_grad = swiglu.local(), swiglu_grad.local(), weighted_swiglu_grad.local()


@swiglu.backward
def _backward(dy: Tensor, x: Tensor, probs: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if probs is None:
        return _grad(dy, x), None
    return _weighted_grad(dy, x, probs)


def _second_order(ddx: Tensor, dy: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `_gradient`."""
    gate, up = _halves(x)
    for_gate, for_up = _halves(ddx)
    silu, slope, curvature = _silu(gate)
    d_gate = dy * (for_gate * up * curvature + for_up * slope)
    return for_gate * up * slope + for_up * silu, mint.cat((d_gate, dy * for_gate * slope), -1)


@swiglu_grad.backward
def _grad_backward(ddx: Tensor, dy: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    d_dy, d_x = _second_order(ddx.astype(float32), dy.astype(float32), x.astype(float32))
    return d_dy.astype(x.dtype), d_x.astype(x.dtype)


@weighted_swiglu_grad.backward
def _weighted_grad_backward(
    ddx: Tensor, for_probs: Tensor, dy: Tensor, x: Tensor, probs: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    upstream, wide = dy.astype(float32), x.astype(float32)
    weights, others = probs.astype(float32), for_probs.astype(float32)
    d_weighted, d_x = _second_order(ddx.astype(float32), _weighted(upstream, weights), wide)
    gate, up = _halves(wide)
    d_dy = _weighted(d_weighted, weights) + _weighted(gate * mint.sigmoid(gate) * up, others)
    d_x = d_x + _gradient(_weighted(upstream, others), wide)
    return d_dy.astype(x.dtype), d_x.astype(x.dtype), mint.sum(d_weighted * upstream, -1).astype(probs.dtype)


swiglu.cpu_kernel(None, "swiglu")
swiglu_grad.cpu_kernel(None, "swiglu_grad")
weighted_swiglu_grad.cpu_kernel(None, "swiglu_grad")

Swiglu = swiglu.cell(
    "Swiglu",
    """`swiglu` as a Cell, called with `(x, probs=None)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.Swiglu()(ms.Tensor([20, 3], ms.float32)).asnumpy().tolist()
        [60.0]
    """,
)
