"""RMSNorm and LayerNorm, alone and fused with a sum."""

import numpy as np

from .._stand_in import stand_in
from ._formula import Array, formula, given, put, refuse, require, wide


def _rows(x: Array, width: int) -> Array:
    return x.reshape(-1, width)


def _rms_norm_limits(x: Array, gamma: Array, epsilon: float, y: Array, rstd: Array) -> None:
    require(x.dtype in (np.float16, np.float32) and 1 <= gamma.ndim <= x.ndim <= 8, "x has the wrong dtype or rank")
    require(gamma.dtype in (x.dtype, np.float32), "gamma must be float32 or have the dtype of x")
    require(gamma.shape == x.shape[-gamma.ndim :], "gamma must have the last axes of x")
    require((y.dtype, y.shape) == (x.dtype, x.shape), "the result must be like x")
    require(rstd.dtype == np.float32 and rstd.size * gamma.size == x.size, "rstd must hold a float32 for each row")
    require(epsilon >= 0, "epsilon must not be negative")


def _rms_norm_backward_limits(dy: Array, x: Array, rstd: Array, gamma: Array, dx: Array, dgamma: Array) -> None:
    for like_x in (dy, dx):
        _rms_norm_limits(x, gamma, 0, like_x, rstd)
    require((dgamma.dtype, dgamma.shape) == (np.float32, gamma.shape), "dgamma must be float32, and shaped like gamma")


@formula(
    "aclnnRmsNorm(const aclTensor *x, const aclTensor *gamma, double epsilon, aclTensor *yOut, aclTensor *rstdOut)",
    _rms_norm_limits,
)
def rms_norm(x: Array, gamma: Array, epsilon: float) -> tuple[Array, Array]:
    x = _rows(x, gamma.size)
    rstd = ((x * x).mean(1, keepdims=True) + epsilon) ** -0.5
    return x * rstd * gamma.ravel(), rstd


@formula(
    "aclnnAddRmsNorm(const aclTensor *x1, const aclTensor *x2, const aclTensor *gamma, double epsilon,"
    " aclTensor *yOut, aclTensor *rstdOut, aclTensor *xOut)"
)
def add_rms_norm(first: Array, second: Array, gamma: Array, epsilon: float) -> tuple[Array, ...]:
    return *rms_norm(first + second, gamma, epsilon), first + second


@formula(
    "aclnnRmsNormGrad(const aclTensor *dy, const aclTensor *x, const aclTensor *rstd, const aclTensor *gamma,"
    " aclTensor *dxOut, aclTensor *dgammaOut)",
    _rms_norm_backward_limits,
)
def rms_norm_backward(dy: Array, x: Array, rstd: Array, gamma: Array) -> tuple[Array, Array]:
    dy, rstd = _rows(dy, gamma.size), _rows(rstd, 1)
    unit, dunit = _rows(x, gamma.size) * rstd, dy * gamma.ravel()
    return rstd * (dunit - unit * (dunit * unit).mean(1, keepdims=True)), (dy * unit).sum(0)


@formula(
    "aclnnLayerNorm(const aclTensor *input, const aclIntArray *normalizedShape, const aclTensor *weight,"
    " const aclTensor *bias, double eps, aclTensor *out, aclTensor *meanOut, aclTensor *rstdOut)"
)
def layer_norm(x: Array, shape: list[int], weight: Array, bias: Array, epsilon: float) -> tuple[Array, ...]:
    x = _rows(x, int(np.prod(shape)))
    mean = x.mean(1, keepdims=True)
    y, rstd = rms_norm(x - mean, weight if given(weight) else np.ones(shape), epsilon)
    return y + (bias.ravel() if given(bias) else 0), mean, rstd


def _layer_norm_backward(dy: Array, x: Array, mean: Array, rstd: Array, weight: Array) -> tuple[Array, ...]:
    dx, dweight = rms_norm_backward(dy, _rows(x, weight.size) - _rows(mean, 1), rstd, weight)
    return dx - dx.mean(1, keepdims=True), dweight, _rows(dy, weight.size).sum(0)


@stand_in(
    "aclnnLayerNormBackward(const aclTensor *gradOut, const aclTensor *input, const aclIntArray *normalizedShape,"
    " const aclTensor *mean, const aclTensor *rstd, const aclTensor *weight, const aclTensor *bias,"
    " const aclBoolArray *outputMask, aclTensor *gradInputOut, aclTensor *gradWeightOut, aclTensor *gradBiasOut)"
)
def layer_norm_backward(
    dy: Array, x: Array, shape: list[int], mean: Array, rstd: Array, weight: Array, _: Array, wanted: list, *outs: Array
) -> None:
    gradients = _layer_norm_backward(*map(wide, (dy, x, mean, rstd, weight if given(weight) else np.ones(shape))))
    for out, gradient, is_wanted in zip(outs, gradients, wanted, strict=True):
        put(out, gradient if is_wanted else None)


@formula(
    "aclnnAddLayerNorm(const aclTensor *x1, const aclTensor *x2, const aclTensor *gamma, const aclTensor *beta,"
    " const aclTensor *bias, double epsilon, bool additionalOutput, aclTensor *yOut, aclTensor *meanOut,"
    " aclTensor *rstdOut, aclTensor *xOut)"
)
def add_layer_norm(
    first: Array, second: Array, gamma: Array, beta: Array, bias: Array, epsilon: float, with_sum: bool
) -> tuple[Array | None, ...]:
    refuse(bias=given(bias))
    return *layer_norm(first + second, list(gamma.shape), gamma, beta, epsilon), first + second if with_sum else None


@formula(
    "aclnnAddLayerNormGrad(const aclTensor *dy, const aclTensor *x1, const aclTensor *x2, const aclTensor *rstd,"
    " const aclTensor *mean, const aclTensor *gamma, const aclTensor *dsum, aclTensor *dxOut, aclTensor *dgammaOut,"
    " aclTensor *dbetaOut)"
)
def add_layer_norm_backward(
    dy: Array, first: Array, second: Array, rstd: Array, mean: Array, gamma: Array, dsum: Array
) -> tuple[Array, ...]:
    dx, dgamma, dbeta = _layer_norm_backward(dy, first + second, mean, rstd, gamma)
    return dx + (dsum.reshape(dx.shape) if given(dsum) else 0), dgamma, dbeta
