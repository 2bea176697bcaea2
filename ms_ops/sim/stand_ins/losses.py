"""Losses and their backward functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._formula import Array, choose, formula, given, in_range, refuse
from ._special import logsumexp, sigmoid, softplus, xlogy

_REDUCTIONS = {0: "none", 1: "mean", 2: "sum", "none": "none", "mean": "mean", "sum": "sum"}


def _divisor(reduction: int | str, count: Any) -> Any:
    return count if choose("reduction", reduction, _REDUCTIONS) == "mean" else 1


def _reduce(losses: Array, reduction: int | str, count: Any) -> Array:
    return losses if reduction in (0, "none") else losses.sum() / _divisor(reduction, count)


def _pointwise(name: str, weights: str, options: str, loss: Callable[..., Array], slope: Callable[..., Array]) -> None:
    """Registers a loss of each element, and its backward function. The reduction lies between weights and options."""
    signature = f"const aclTensor *self, const aclTensor *target, {weights}int64_t reduction, {options}aclTensor *out"
    place = 2 + weights.count(",")

    @formula(f"aclnn{name}({signature})")
    def forward(*arguments: Any) -> Array:
        losses = loss(*arguments[:place], *arguments[place + 1 :])
        return _reduce(losses, arguments[place], losses.size)

    @formula(f"aclnn{name}Backward(const aclTensor *gradOutput, {signature})")
    def backward(dy: Array, *arguments: Any) -> Array:
        count = np.broadcast(*arguments[:2]).size
        return dy * slope(*arguments[:place], *arguments[place + 1 :]) / _divisor(arguments[place], count)


def _or_one(weight: Array) -> Array | float:
    return weight if given(weight) else 1.0


def _floored_log(x: Array) -> Array:
    return np.maximum(np.log(x), -100)


_pointwise("L1Loss", "", "", lambda x, y: np.abs(x - y), lambda x, y: np.sign(x - y))
_pointwise("MseLoss", "", "", lambda x, y: (x - y) ** 2, lambda x, y: 2 * (x - y))
_pointwise("SoftMarginLoss", "", "", lambda x, y: softplus(-x * y), lambda x, y: -y * sigmoid(-x * y))
_pointwise(
    "SmoothL1Loss",
    "",
    "float beta, ",
    lambda x, y, beta: np.where(np.abs(x - y) < beta, (x - y) ** 2 / (2 * beta), np.abs(x - y) - beta / 2),
    lambda x, y, beta: np.where(np.abs(x - y) < beta, (x - y) / beta, np.sign(x - y)),
)
_pointwise(
    "KlDiv",
    "",
    "bool logTarget, ",
    lambda x, y, is_log: np.exp(y) * (y - x) if is_log else xlogy(y, y) - y * x,
    lambda x, y, is_log: -np.exp(y) if is_log else -y,
)
_pointwise(
    "BinaryCrossEntropy",
    "const aclTensor *weight, ",
    "",
    lambda x, y, weight: -_or_one(weight) * (y * _floored_log(x) + (1 - y) * _floored_log(1 - x)),
    lambda x, y, weight: _or_one(weight) * (x - y) / np.maximum(x * (1 - x), 1e-12),
)
_pointwise(
    "BinaryCrossEntropyWithLogits",
    "const aclTensor *weight, const aclTensor *posWeight, ",
    "",
    lambda x, y, weight, positive: _or_one(weight) * (_or_one(positive) * y * softplus(-x) + (1 - y) * softplus(x)),
    lambda x, y, weight, positive: _or_one(weight) * ((1 - y) * sigmoid(x) - _or_one(positive) * y * sigmoid(-x)),
)


def _labels(x: Array, target: Array, weight: Array, ignored: int) -> tuple[Array, Array, Array]:
    """Each sample's class, whether it counts, and its weight. Each has an axis of 1 where x has its classes."""
    target = target.reshape(len(x), 1, *x.shape[2:])
    counts = target != ignored
    classes = in_range(np.where(counts, target, 0), x.shape[1])
    return classes, counts, counts * (weight[classes] if given(weight) else 1.0)


_NLL = "const aclTensor *self, const aclTensor *target, const aclTensor *weight, int64_t reduction, int64_t ignoreIndex"


@formula(f"aclnnNLLLoss({_NLL}, aclTensor *out, aclTensor *totalWeightOut)")
@formula(f"aclnnNLLLoss2d({_NLL}, aclTensor *out, aclTensor *totalWeightOut)")
def nll(x: Array, target: Array, weight: Array, reduction: int | str, ignored: int) -> tuple[Array, Array]:
    x = np.atleast_2d(x)
    classes, counts, weights = _labels(x, target, weight, ignored)
    losses = np.where(counts, -weights * np.take_along_axis(x, classes, 1), 0)
    return _reduce(losses, reduction, weights.sum()), weights.sum()


@formula(f"aclnnNLLLossBackward(const aclTensor *gradOutput, {_NLL}, const aclTensor *totalWeight, aclTensor *out)")
@formula(f"aclnnNLLLoss2dBackward(const aclTensor *gradOutput, {_NLL}, const aclTensor *totalWeight, aclTensor *out)")
def nll_backward(
    dy: Array, x: Array, target: Array, weight: Array, reduction: int | str, ignored: int, total: Array
) -> Array:
    dx = np.zeros(np.atleast_2d(x).shape)
    classes, counts, weights = _labels(dx, target, weight, ignored)
    dy = dy.reshape(classes.shape if dy.size > 1 else ()) / _divisor(reduction, total)
    np.put_along_axis(dx, classes, np.where(counts, -weights * dy, 0), 1)
    return dx


_CROSS_ENTROPY = "char *reduction, int64_t ignoreIndex, double labelSmoothing, double lseSquareScaleForZloss"


def _targets(x: Array, target: Array, weight: Array, ignored: int, smoothing: float) -> tuple[Array, Array]:
    """The weight of each log-probability in its sample's loss, and what a mean divides by."""
    classes, counts, weights = _labels(x, target, weight, ignored)
    spread = smoothing / x.shape[1] * counts * _or_one(weight)
    return (1 - smoothing) * weights * (classes == np.arange(x.shape[1])) + spread, weights.sum()


@formula(
    f"aclnnCrossEntropyLoss(const aclTensor *input, const aclTensor *target, const aclTensor *weight, {_CROSS_ENTROPY},"
    " bool returnZloss, aclTensor *lossOut, aclTensor *logProbOut, aclTensor *zlossOut, aclTensor *lseForZlossOut)"
)
def cross_entropy(
    x: Array, target: Array, weight: Array, reduction: str, ignored: int, smoothing: float, z_scale: float, z: bool
) -> tuple[Array, Array, None, None]:
    # A compiled graph passes a float where eager mode passes a double, and its bits read as a subnormal number.
    refuse(lseSquareScaleForZloss=z_scale, returnZloss=z, labelSmoothing_in_a_graph=0 < smoothing < 1e-300)
    log_p = x - logsumexp(x, 1)
    targets, total = _targets(x, target, weight, ignored, smoothing)
    return _reduce(np.where(targets == 0, 0, -targets * log_p).sum(1), reduction, total), log_p, None, None


@formula(
    "aclnnCrossEntropyLossGrad(const aclTensor *gradLoss, const aclTensor *logProb, const aclTensor *target,"
    f" const aclTensor *weight, const aclTensor *gradZloss, const aclTensor *lseForZloss, {_CROSS_ENTROPY},"
    " aclTensor *xGradOut)"
)
def cross_entropy_backward(dy: Array, log_p: Array, target: Array, weight: Array, *rest: Any) -> Array:
    *_, reduction, ignored, smoothing, z_scale = rest
    refuse(labelSmoothing=smoothing, lseSquareScaleForZloss=z_scale)
    targets, total = _targets(log_p, target, weight, ignored, 0)
    dx = np.exp(log_p) * targets.sum(1, keepdims=True) - targets
    return dx * dy.reshape(-1, 1) / _divisor(reduction, total or 1)
