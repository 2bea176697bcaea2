"""Activations and their backward functions."""

import math

import numpy as np

from ._formula import Array, choose, family, formula, refuse, require
from ._special import erfc, sigmoid, softplus

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_CUBIC, _GELU_SCALE = 0.044715, math.sqrt(8 / math.pi)


def _exact_gate(x: Array) -> tuple[Array, Array]:
    """GELU is x times a gate. This returns the gate and its slope."""
    return erfc(-x / math.sqrt(2)) / 2, np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _tanh_gate(x: Array) -> tuple[Array, Array]:
    gate = sigmoid(_GELU_SCALE * x * (1 + _GELU_CUBIC * x * x))
    return gate, gate * (1 - gate) * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)


# The first version has no choice: it serves MindSpore's GeLU primitive, which is the approximation.
@formula("aclnnGelu(const aclTensor *self, aclTensor *out)")
@formula("aclnnGeluV2(const aclTensor *x, int64_t approximate, aclTensor *y)")
def gelu(x: Array, approximate: int = 1) -> Array:
    return x * choose("approximate", approximate, {0: _exact_gate, 1: _tanh_gate})(x)[0]


@formula("aclnnGeluBackward(const aclTensor *gradOutput, const aclTensor *self, aclTensor *gradInput)")
@formula(
    "aclnnGeluBackwardV2(const aclTensor *gradOutput, const aclTensor *self, char *approximate, aclTensor *gradInput)"
)
def gelu_backward(dy: Array, x: Array, approximate: str = "tanh") -> Array:
    gate, slope = choose("approximate", approximate, {"none": _exact_gate, "tanh": _tanh_gate})(x)
    return dy * (gate + x * slope)


def _swiglu_limits(x: Array, dim: int, out: Array) -> None:
    require(x.dtype in (np.float16, np.float32) and out.dtype == x.dtype, "the tensors must share a float dtype")
    require(-x.ndim <= dim < x.ndim and x.shape[dim] % 2 == 0, "dim must be an axis of even length")
    require(out.shape == np.split(x, 2, dim)[0].shape, "the result must have the shape of half of x")


def _swiglu_backward_limits(dy: Array, x: Array, dim: int, out: Array) -> None:
    _swiglu_limits(x, dim, dy)
    require((out.dtype, out.shape) == (x.dtype, x.shape), "out must be like x")


@formula("aclnnSwiGlu(const aclTensor *x, int64_t dim, aclTensor *out)", _swiglu_limits)
def swiglu(x: Array, dim: int) -> Array:
    gate, up = np.split(x, 2, dim)
    return gate * sigmoid(gate) * up


@formula(
    "aclnnSwiGluGrad(const aclTensor *yGrad, const aclTensor *x, int64_t dim, aclTensor *out)", _swiglu_backward_limits
)
def swiglu_backward(dy: Array, x: Array, dim: int) -> Array:
    gate, up = np.split(x, 2, dim)
    opened = sigmoid(gate)
    return np.concatenate([dy * up * opened * (1 + gate * (1 - opened)), dy * gate * opened], dim)


@formula("aclnnGlu(const aclTensor *self, int64_t dim, aclTensor *out)")
def glu(x: Array, dim: int) -> Array:
    value, gate = np.split(x, 2, dim)
    return value * sigmoid(gate)


@formula("aclnnGluBackward(const aclTensor *gradOut, const aclTensor *self, int64_t dim, aclTensor *out)")
def glu_backward(dy: Array, x: Array, dim: int) -> Array:
    value, gate = np.split(x, 2, dim)
    return np.concatenate([dy * sigmoid(gate), dy * value * sigmoid(gate) * sigmoid(-gate)], dim)


_ELU = "const aclScalar *alpha, const aclScalar *scale, const aclScalar *inputScale"


@formula(f"aclnnElu(const aclTensor *self, {_ELU}, aclTensor *out)")
@formula(f"aclnnInplaceElu(aclTensor *selfRef, {_ELU})")
def elu(x: Array, alpha: float, scale: float, input_scale: float) -> Array:
    return scale * np.where(x > 0, x, alpha * np.expm1(x * input_scale))


@formula(
    f"aclnnEluBackward(const aclTensor *gradOutput, {_ELU}, bool isResult, const aclTensor *selfOrResult,"
    " aclTensor *gradInput)"
)
def elu_backward(dy: Array, alpha: float, scale: float, input_scale: float, is_result: bool, x: Array) -> Array:
    below = x + alpha * scale if is_result else alpha * scale * np.exp(x * input_scale)
    return dy * np.where(x > 0, scale, input_scale * below)


@formula("aclnnLogSigmoidForward(const aclTensor *self, aclTensor *out, aclTensor *buffer)")
def log_sigmoid(x: Array) -> tuple[Array, None]:
    """The buffer is private to the backward function, which has no need of it here."""
    return -softplus(-x), None


@formula(
    "aclnnLogSigmoidBackward(const aclTensor *gradOutput, const aclTensor *self, const aclTensor *buffer,"
    " aclTensor *gradInput)"
)
def log_sigmoid_backward(dy: Array, x: Array, buffer: Array) -> Array:
    return dy * sigmoid(-x)


def _by_channel(weight: Array, x: Array) -> Array:
    return weight.reshape(-1, *[1] * (x.ndim - 2))


@formula("aclnnPrelu(const aclTensor *self, const aclTensor *weight, aclTensor *out)")
def prelu(x: Array, weight: Array) -> Array:
    return np.where(x > 0, x, x * _by_channel(weight, x))


@formula(
    "aclnnPreluBackward(const aclTensor *gradOutput, const aclTensor *self, const aclTensor *weight,"
    " aclTensor *gradInput, aclTensor *gradWeight)"
)
def prelu_backward(dy: Array, x: Array, weight: Array) -> tuple[Array, Array]:
    shared = tuple(axis for axis in range(x.ndim) if axis != 1 or weight.size == 1)
    return np.where(x > 0, dy, dy * _by_channel(weight, x)), (dy * np.minimum(x, 0)).sum(shared)


@formula(
    "aclnnLeakyReluBackward(const aclTensor *gradOutput, const aclTensor *self, const aclScalar *negativeSlope,"
    " bool selfIsResult, aclTensor *out)"
)
def leaky_relu_backward(dy: Array, x: Array, slope: float, is_result: bool) -> Array:
    refuse(a_result_with_a_negative_slope=is_result and slope < 0)
    return np.where(x > 0, dy, dy * slope)


@formula("aclnnThreshold(const aclTensor *self, const aclScalar *threshold, const aclScalar *value, aclTensor *out)")
@formula("aclnnInplaceThreshold(aclTensor *selfRef, const aclScalar *threshold, const aclScalar *value)")
@formula("aclnnInplaceRelu(aclTensor *selfRef)")
def threshold(x: Array, limit: float = 0, value: float = 0) -> Array:
    return np.where(x <= limit, value, x)


@formula("aclnnHardtanh(const aclTensor *self, const aclScalar *min, const aclScalar *max, aclTensor *out)")
@formula("aclnnInplaceHardtanh(aclTensor *selfRef, const aclScalar *min, const aclScalar *max)")
def hardtanh(x: Array, low: float, high: float) -> Array:
    return np.clip(x, low, high)


@formula(
    "aclnnHardtanhBackward(const aclTensor *gradOutput, const aclTensor *self, const aclScalar *min,"
    " const aclScalar *max, aclTensor *out)"
)
def hardtanh_backward(dy: Array, x: Array, low: float, high: float) -> Array:
    return np.where((x <= low) | (x >= high), 0, dy)


_SOFTPLUS = "const aclTensor *self, const aclScalar *beta, const aclScalar *threshold, aclTensor *out"


@formula(f"aclnnSoftplus({_SOFTPLUS})")
def scaled_softplus(x: Array, beta: float, limit: float) -> Array:
    return np.where(x * beta > limit, x, softplus(x * beta) / beta)


@formula(f"aclnnSoftplusBackward(const aclTensor *gradOutput, {_SOFTPLUS})")
def softplus_backward(dy: Array, x: Array, beta: float, limit: float) -> Array:
    return np.where(x * beta > limit, dy, dy * sigmoid(x * beta))


family(
    "const aclTensor *self, aclTensor *out",
    Hardsigmoid=lambda x: np.clip(x / 6 + 0.5, 0, 1),
    Hardswish=lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    Mish=lambda x: x * np.tanh(softplus(x)),
    Selu=lambda x: elu(x, _SELU_ALPHA, _SELU_SCALE, 1),
)
family(
    "const aclTensor *gradOutput, const aclTensor *self, aclTensor *out",
    HardsigmoidBackward=lambda dy, x: np.where(np.abs(x) < 3, dy / 6, 0),
    HardswishBackward=lambda dy, x: dy * np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0),
    MishBackward=lambda dy, x: dy * (np.tanh(softplus(x)) + x * sigmoid(x) / np.cosh(softplus(x)) ** 2),
)
family(
    "const aclTensor *gradOutput, const aclTensor *result, aclTensor *gradInput",
    SeluBackward=lambda dy, y: elu_backward(dy, _SELU_ALPHA, _SELU_SCALE, 1, True, y),
)
family(
    "const aclTensor *self, const aclScalar *negativeSlope, aclTensor *out",
    LeakyRelu=lambda x, slope: np.where(x > 0, x, x * slope),
)
family(
    "const aclTensor *self, const aclScalar *lambd, aclTensor *out",
    Hardshrink=lambda x, limit: np.where(np.abs(x) <= limit, 0, x),
    Softshrink=lambda x, limit: x - np.clip(x, -limit, limit),
)
family(
    "const aclTensor *gradOutput, const aclTensor *self, const aclScalar *lambd, aclTensor *gradInput",
    HardshrinkBackward=lambda dy, x, limit: np.where(np.abs(x) <= limit, 0, dy),
    SoftshrinkBackward=lambda dy, x, limit: np.where(np.abs(x) <= limit, 0, dy),
)
