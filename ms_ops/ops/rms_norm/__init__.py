"""RMSNorm: x / sqrt(mean of squares + epsilon) * weight, over the last axis.

CANN's gradient wants the forward kernel's second result, rstd, which `rms_norm` does not return. So the gradient
belongs to an inner operator that has both results, and `rms_norm` is differentiated through its body.
"""

from __future__ import annotations

from mindspore import Tensor, float32, mint

from ... import library
from ...library import FLOATS, Call, Input, Output, Setting

_LEAST_EPSILON, _MOST_EPSILON = 1.18e-38, 3.4e38  # the normal numbers of float32


def _epsilon(value: object) -> float:
    epsilon = library.real(value)
    if epsilon != 0 and not _LEAST_EPSILON <= epsilon <= _MOST_EPSILON:
        raise ValueError(f"0, or from {_LEAST_EPSILON:.3g} to {_MOST_EPSILON:.3g}")
    return epsilon


def _check(call: Call) -> None:
    own, given = call.inputs["x"].dtype, call.inputs["weight"].dtype
    if given not in (own, "float32"):
        raise TypeError(f"rms_norm: weight must be float32 or have the dtype of x, {own}, got {given}")


_INPUTS = {"x": Input(dtypes=FLOATS, pads_at="start"), "weight": Input(dtypes=FLOATS, precise=True)}
_SETTINGS = {"epsilon": Setting(_epsilon)}


def _mean(a: Tensor, b: Tensor) -> Tensor:
    return mint.mean(a * b, -1, keepdim=True)


def _over_rows(terms: Tensor, weight: Tensor) -> Tensor:
    return mint.sum(terms.reshape((-1, weight.shape[0])), 0)


@library.operator(
    "ms_ops::rms_norm_with_rstd",
    "x[... h], weight[h] -> y[... h], rstd[... 1]",
    split=["..."],
    inputs=_INPUTS,
    outputs={"y": Output(like="x"), "rstd": Output(dtype="float32")},
    settings=_SETTINGS,
    check=_check,
    label="rms_norm",
    widen=True,
    zero_when_empty=True,
)
def rms_norm_with_rstd(x: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """`rstd` is only for `rms_norm_grad`, and passes no gradient."""
    rstd = mint.rsqrt(_mean(x, x) + epsilon)
    return x * rstd * weight, rstd


@library.operator(
    "ms_ops::rms_norm_grad",
    "dy[... h], x[... h], rstd[... 1], weight[h] -> dx[... h], d_weight[h]",
    summed=["..."],
    inputs={"dy": _INPUTS["x"], "x": Input(like="dy"), "rstd": Input(dtypes=["float32"]), "weight": _INPUTS["weight"]},
    outputs={"dx": Output(like="x"), "d_weight": Output(dtype="float32")},
    settings=_SETTINGS,
    check=_check,
    widen=True,
    zero_when_empty=True,
)
def rms_norm_grad(dy: Tensor, x: Tensor, rstd: Tensor | None, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Only CANN's function needs `rstd`. The CPU kernel finds it again in a pass that it makes anyway."""
    scale = mint.rsqrt(_mean(x, x) + epsilon)
    unit, d_unit = x * scale, dy * weight
    return (d_unit - unit * _mean(d_unit, unit)) * scale, _over_rows(dy * unit, weight)


_with_rstd, _grad = rms_norm_with_rstd.local(), rms_norm_grad.local()


@library.operator(
    "ms_ops::rms_norm",
    "x[... h], weight[h] -> y[... h]",
    split=["..."],
    inputs=_INPUTS,
    outputs={"y": Output(like="x")},
    settings=_SETTINGS,
    check=_check,
)
def rms_norm(x: Tensor, weight: Tensor, epsilon: float = 1e-6) -> Tensor:
    """`x / sqrt(mean(x * x) + epsilon) * weight` over the last axis, computed in float32.

    Args:
        x: Shape (..., H), in float32, float16 or bfloat16.
        weight: Shape (H,), in float32 or the dtype of `x`. It is never rounded to the dtype of `x`.
        epsilon: Added to the mean of the squares. It must not be negative.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If `weight` is not as long as the last axis, or `epsilon` is negative or beyond float32.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.rms_norm(ms.Tensor([[2.0, -2.0]]), ms.Tensor([1.0, 3.0]), epsilon=0).asnumpy().tolist()
        [[1.0, -3.0]]
    """
    return _with_rstd(x, weight, epsilon)[0]


@rms_norm_with_rstd.backward
def _backward(
    dy: Tensor, d_rstd: Tensor | None, x: Tensor, weight: Tensor, rstd: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    dx, d_weight = _grad(dy, x, rstd, weight, epsilon)
    return dx, d_weight.astype(weight.dtype)


@rms_norm_grad.backward
def _grad_backward(
    ddx: Tensor, for_weight: Tensor, dy: Tensor, x: Tensor, weight: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, None, Tensor]:
    a, upstream, wide, gain = ddx.astype(float32), dy.astype(float32), x.astype(float32), weight.astype(float32)
    scale = mint.rsqrt(_mean(wide, wide) + epsilon)
    unit, d_unit, other = wide * scale, upstream * gain, upstream * for_weight
    unit_a, unit_d = _mean(unit, a), _mean(unit, d_unit)
    moved = (a - unit * unit_a) * scale  # how `unit` changes along `a`
    curved = (unit * (3 * unit_a * unit_d - _mean(a, d_unit)) - a * unit_d - d_unit * unit_a) * scale
    d_x = (curved + other - unit * _mean(unit, other)) * scale
    d_dy, d_weight = moved * gain + unit * for_weight, _over_rows(moved * upstream, weight)
    return d_dy.astype(x.dtype), d_x.astype(x.dtype), None, d_weight.astype(weight.dtype)


rms_norm_with_rstd.cpu_kernel(None, "rms_norm")
rms_norm_grad.cpu_kernel(None, "rms_norm_grad", omits=["rstd"])

# Every chip takes every width, and the dtypes that `_check` allows.
rms_norm_with_rstd.aclnn(
    """aclnnRmsNorm(const aclTensor *x, const aclTensor *weight, double epsilon, const aclTensor *y,
    const aclTensor *rstd)"""
)
rms_norm_grad.aclnn(
    """aclnnRmsNormGrad(const aclTensor *dy, const aclTensor *x, const aclTensor *rstd, const aclTensor *weight,
    const aclTensor *dx, const aclTensor *d_weight)""",
    omits=["epsilon"],
)

RmsNorm = rms_norm.cell(
    "RmsNorm",
    """`rms_norm` as a Cell, called with `(x, weight)`. It holds no Parameter.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.RmsNorm(epsilon=3)(ms.Tensor([1.0, -1.0]), ms.Tensor([2.0, 4.0])).asnumpy().tolist()
        [1.0, -2.0]
    """,
)
