"""L2Normalize: x / sqrt(max(sum of squares, epsilon))."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mindspore as ms
from mindspore import Tensor, mint

from ..backends.dispatch import bind
from ..backends.private_capture import indivisible
from ..core.call import Call
from ..core.declaration import FLOATS, Input, Kernel, Operator, Output, Rule, Setting, numbered_axes
from ..core.routes import composed
from ..core.settings import integers
from ..parallel.graph import distributed
from ..parallel.sharded_cell import ShardedCell

_RANKS = range(1, 9)
_LEAST_EPSILON = 1.18e-38  # just above the least normal float32


def _axis(value: Any) -> tuple[int, ...]:
    return integers(value if isinstance(value, (tuple, list)) else [value], "an int or a sequence of ints")


def _epsilon(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError("a float")
    if not abs(float(value)) <= 3.4e38:
        raise ValueError("finite in float32")
    if 0 < float(value) < _LEAST_EPSILON:
        raise ValueError(f"0 or at least {_LEAST_EPSILON:.3g}, below which float32 cannot hold a sum of squares")
    return float(value)


def _rule(call: Call) -> Rule:
    shape, axes = call.shape("x"), call.settings["axis"]
    if not all(-len(shape) <= axis < len(shape) for axis in axes):
        given = axes[0] if len(axes) == 1 else axes
        call.refuse(f"axis must be in [{-len(shape)}, {len(shape)}) for x of shape {shape}, got {given}")
    dims = numbered_axes(len(shape))
    return Rule(dict.fromkeys(("x", "y", "dy", "dx"), dims), whole=tuple(dims[axis] for axis in axes))


def _dot(a: Tensor, b: Tensor, axes: tuple[int, ...]) -> Tensor:
    total = a * b
    for axis in axes:  # one at a time, so that an axis named twice counts once even at an unknown rank
        total = mint.sum(total, axis, keepdim=True)
    return total


def _scales(x: Tensor, settings: Any) -> tuple[Tensor, Tensor]:
    """1 / norm, and 1 / norm^2 where the norm depends on x and 0 where epsilon holds it."""
    squares = _dot(x, x, settings[0])
    scale = mint.rsqrt(mint.clamp(squares, min=settings[1]))
    return scale, (squares > settings[1]).astype(ms.float32) * scale * scale


def _composed(tensors: Any, settings: Any) -> Tensor:
    x = tensors[0].astype(ms.float32)
    return (x * mint.rsqrt(mint.clamp(_dot(x, x, settings[0]), min=settings[1]))).astype(tensors[0].dtype)


def _composed_grad(tensors: Any, settings: Any) -> Tensor:
    dy, x = tensors[0].astype(ms.float32), tensors[1].astype(ms.float32)
    scale, curvature = _scales(x, settings)
    return ((dy - x * (curvature * _dot(x, dy, settings[0]))) * scale).astype(tensors[0].dtype)


def _backward(tensors: Any, settings: Any, y: Tensor, dy: Tensor) -> tuple[Any, ...]:
    return (l2_normalize_grad((dy, tensors[0]), settings),)


def _grad_backward(tensors: Any, settings: Any, dx: Tensor, ddx: Tensor) -> tuple[Any, ...]:
    dy, x, a, axes = tensors[0].astype(ms.float32), tensors[1].astype(ms.float32), ddx.astype(ms.float32), settings[0]
    scale, curvature = _scales(x, settings)
    x_dy, x_a = _dot(x, dy, axes), _dot(x, a, axes)
    d_x = (x * (3 * curvature * x_a * x_dy - _dot(a, dy, axes)) - a * x_dy - dy * x_a) * (scale * curvature)
    return l2_normalize_grad((ddx, tensors[1]), settings), d_x.astype(ddx.dtype)


_WHY = "CANN has no aclnn function for it, and its graph operator has no bfloat16 and a wrong gradient below epsilon"
L2_NORMALIZE = Operator(
    "l2_normalize",
    inputs=(Input("x", FLOATS, _RANKS),),
    settings=(Setting("axis", _axis), Setting("epsilon", _epsilon)),
    outputs=(Output("y", like="x"),),
    rule=_rule,
    kernel=Kernel("l2_normalize", settings={"axis": "axis", "epsilon": "epsilon"}),
    ascend=composed(_WHY, lambda call: _composed),
    backward=_backward,
)
L2_NORMALIZE_GRAD = replace(
    L2_NORMALIZE,
    name="l2_normalize_grad",
    inputs=(Input("dy", FLOATS, _RANKS), Input("x", "dy", _RANKS)),
    outputs=(Output("dx", like="dy"),),
    kernel=replace(L2_NORMALIZE.kernel, name="l2_normalize_grad"),
    ascend=composed(_WHY, lambda call: _composed_grad),
    backward=_grad_backward,
)
_l2_normalize, l2_normalize_grad = distributed(L2_NORMALIZE), bind(L2_NORMALIZE_GRAD)


@indivisible
def l2_normalize(x: Tensor, axis: int | Sequence[int], epsilon: float = 1e-4) -> Tensor:
    """Divides by the L2 norm over `axis`: `x / sqrt(max(sum(x * x), epsilon))`, computed in float32.

    Args:
        x: Rank 1 to 8, in float32, float16 or bfloat16.
        axis: The axes to normalise over. Repeats count once; with none, each element stands alone.
        epsilon: The floor of the sum of squares. PyTorch's `eps` floors the norm, so it is the square root of this.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If the rank is 0 or above 8, an axis is out of range, or float32 cannot hold `epsilon`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.l2_normalize(ms.Tensor([[0, 2], [-4, 0]], ms.float32), axis=1).asnumpy().tolist()
        [[0.0, 1.0], [-1.0, 0.0]]
    """
    return _l2_normalize((x,), (axis, epsilon))


class L2Normalize(ShardedCell):
    """`l2_normalize` as a Cell, called with `x`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.L2Normalize(axis=0)(ms.Tensor([1] * 4, ms.float32)).asnumpy().tolist()
        [0.5, 0.5, 0.5, 0.5]
    """

    def __init__(self, axis: int | Sequence[int], epsilon: float = 1e-4) -> None:
        super().__init__(L2_NORMALIZE, axis, epsilon)

    def construct(self, x: Tensor) -> Tensor:
        return _l2_normalize((x,), self._arguments)
