"""L2Normalize: x / sqrt(sum of squares), with epsilon as a floor of that sum or added to it.

On Ascend the bodies run. CANN has no aclnn function for it, and its graph operator has no bfloat16 and a wrong gradient
below epsilon.
"""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor, float32, mint

from ... import library
from ...library import FLOATS, Call, Input, Output, Rule, Setting

_LEAST_EPSILON = 1.18e-38  # just above the least normal float32


def _axis(value: object) -> tuple[int, ...]:
    return library.integers(value if isinstance(value, (tuple, list)) else [value], "an int or a sequence of ints")


def _epsilon(value: object) -> float:
    epsilon = library.real(value)
    if abs(epsilon) > 3.4e38:
        raise ValueError("finite in float32")
    if 0 < epsilon < _LEAST_EPSILON:
        raise ValueError(f"0 or at least {_LEAST_EPSILON:.3g}, below which float32 cannot hold a sum of squares")
    return epsilon


_FIRST = Input(dtypes=FLOATS, ranks=range(1, 9))
_SETTINGS = {
    "axis": Setting(_axis),
    "epsilon": Setting(_epsilon),
    "epsilon_mode": Setting(library.one_of("max", "add")),
}


def _check(call: Call) -> None:
    if call.settings["epsilon_mode"] == "add" and call.settings["epsilon"] < 0:
        call.refuse(f"epsilon must be at least 0 with epsilon_mode 'add', got {call.settings['epsilon']}")


def _rule(call: Call) -> Rule:
    shape, axes = call.shape("x"), call.settings["axis"]
    if not all(-len(shape) <= axis < len(shape) for axis in axes):
        given = axes[0] if len(axes) == 1 else axes
        call.refuse(f"axis must be in [{-len(shape)}, {len(shape)}) for x of shape {shape}, got {given}")
    dims = library.numbered_axes(len(shape))
    normalised = {dims[axis] for axis in axes}
    return Rule(dict.fromkeys(("x", "y", "dy", "dx"), dims), split=[dim for dim in dims if dim not in normalised])


def _dot(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    total = a * b
    for axis in axes:  # one at a time, so that an axis named twice counts once even at an unknown rank
        total = mint.sum(total, axis, keepdim=True)
    return total


def _inverse_norm(squares: Tensor, epsilon: float, epsilon_mode: str) -> Tensor:
    return mint.rsqrt(squares + epsilon if epsilon_mode == "add" else mint.clamp(squares, min=epsilon))


def _scales(x: Tensor, axes: Sequence[int], epsilon: float, epsilon_mode: str) -> tuple[Tensor, Tensor]:
    """1 / norm, and 1 / norm^2 where the norm depends on x and 0 where epsilon holds it."""
    squares = _dot(x, x, axes)
    scale = _inverse_norm(squares, epsilon, epsilon_mode)
    return scale, scale * scale if epsilon_mode == "add" else (squares > epsilon).astype(float32) * scale * scale


@library.operator(
    "ms_ops::l2_normalize",
    _rule,
    inputs={"x": _FIRST},
    outputs={"y": Output()},
    settings=_SETTINGS,
    check=_check,
    widen=True,
)
def l2_normalize(x: Tensor, axis: int | Sequence[int], epsilon: float = 1e-4, epsilon_mode: str = "max") -> Tensor:
    """Divides by the L2 norm over `axis`: `x / sqrt(max(sum(x * x), epsilon))`, computed in float32.

    Args:
        x: Rank 1 to 8, in float32, float16 or bfloat16.
        axis: The axes to normalise over. Repeats count once; with none, each element stands alone.
        epsilon: The floor of the sum of squares. PyTorch's `eps` floors the norm, so it is the square root of this.
        epsilon_mode: "max", or "add" for `x / sqrt(sum(x * x) + epsilon)`, as gated delta nets have it.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If the rank is 0 or above 8, an axis is out of range, or `epsilon` or its mode does not fit.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.l2_normalize(ms.Tensor([[0, 2], [-4, 0]], ms.float32), axis=1).asnumpy().tolist()
        [[0.0, 1.0], [-1.0, 0.0]]
    """
    return x * _inverse_norm(_dot(x, x, axis), epsilon, epsilon_mode)  # type: ignore[arg-type]


@library.operator(
    "ms_ops::l2_normalize_grad",
    _rule,
    inputs={"dy": _FIRST, "x": Input(like="dy")},
    outputs={"dx": Output()},
    settings=_SETTINGS,
    widen=True,
)
def l2_normalize_grad(dy: Tensor, x: Tensor, axis: Sequence[int], epsilon: float, epsilon_mode: str = "max") -> Tensor:
    scale, curvature = _scales(x, axis, epsilon, epsilon_mode)
    return (dy - x * (curvature * _dot(x, dy, axis))) * scale


_grad = l2_normalize_grad.local()


@l2_normalize.backward
def _backward(dy: Tensor, x: Tensor, axis: Sequence[int], epsilon: float, epsilon_mode: str) -> Tensor:
    return _grad(dy, x, axis, epsilon, epsilon_mode)


@l2_normalize_grad.backward
def _grad_backward(
    ddx: Tensor, dy: Tensor, x: Tensor, axis: Sequence[int], epsilon: float, epsilon_mode: str
) -> tuple[Tensor, Tensor]:
    d_dy = _grad(ddx, x, axis, epsilon, epsilon_mode)
    dy, x, a = dy.astype(float32), x.astype(float32), ddx.astype(float32)
    scale, curvature = _scales(x, axis, epsilon, epsilon_mode)
    x_dy, x_a = _dot(x, dy, axis), _dot(x, a, axis)
    d_x = (x * (3 * curvature * x_a * x_dy - _dot(a, dy, axis)) - a * x_dy - dy * x_a) * (scale * curvature)
    return d_dy, d_x.astype(ddx.dtype)


def _floor_and_addend(call: Call) -> tuple[float, float]:
    epsilon = call.settings["epsilon"]
    return (0.0, epsilon) if call.settings["epsilon_mode"] == "add" else (epsilon, 0.0)


for _operator in (l2_normalize, l2_normalize_grad):
    _operator.cpu_kernel(
        None, _operator.__name__, fixed={"epsilon": _floor_and_addend}, omits=["epsilon", "epsilon_mode"]
    )

L2Normalize = l2_normalize.cell(
    "L2Normalize",
    """`l2_normalize` as a Cell, called with `x`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.L2Normalize(axis=0)(ms.Tensor([1] * 4, ms.float32)).asnumpy().tolist()
        [0.5, 0.5, 0.5, 0.5]
    """,
)
