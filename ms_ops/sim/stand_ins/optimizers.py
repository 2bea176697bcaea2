"""What follows the backward pass: the check for overflow and the update."""

from typing import Any

import numpy as np

from .._stand_in import older_stand_in, stand_in
from ._formula import Array, formula, put, refuse, wide


@formula(
    "aclnnApplyAdamWV2(aclTensor *varRef, aclTensor *mRef, aclTensor *vRef, aclTensor *maxGradNormRef,"
    " const aclTensor *grad, const aclTensor *step, float lr, float beta1, float beta2, float weightDecay, float eps,"
    " bool amsgrad, bool maximize)"
)
def adamw(
    weight: Array, mean: Array, square: Array, largest: Array, grad: Array, steps_done: Array, *options: float
) -> tuple[Array | None, ...]:
    rate, beta1, beta2, decay, epsilon, amsgrad, maximize = options
    step = steps_done.item() + 1
    mean = beta1 * mean + (1 - beta1) * (-grad if maximize else grad)
    square = beta2 * square + (1 - beta2) * grad * grad
    largest = np.maximum(largest, square) if amsgrad else square
    change = mean / (1 - beta1**step) / (np.sqrt(largest / (1 - beta2**step)) + epsilon)
    return weight * (1 - rate * decay) - rate * change, mean, square, largest if amsgrad else None


@stand_in("aclnnAllFinite(const aclTensor *self, aclTensor *out)")
def flag_overflow(x: Array, flag: Array) -> None:
    """True means an overflow. MindSpore clears the flag once and then calls this for each tensor."""
    if not np.isfinite(wide(x)).all():
        flag[...] = True


def _update(states: list[Array], outputs: list[Array], *values: Array) -> None:
    """The older optimizers change their inputs, and give the first of them as outputs too."""
    for targets in (states, outputs):
        for target, value in zip(targets, values, strict=False):
            put(target, value)


@older_stand_in("ApplyAdamD")
def adam(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    refuse(use_nesterov=attributes["use_nesterov"])
    weight, mean, square, power1, power2, rate, beta1, beta2, epsilon, grad = map(wide, inputs)
    mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad * grad
    change = np.sqrt(1 - power2) / (1 - power1) * mean / (np.sqrt(square) + epsilon)
    _update(inputs, outputs, weight - rate * change, mean, square)


@older_stand_in("ApplyMomentum")
def momentum(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    weight, velocity, rate, grad, keep = map(wide, inputs)
    velocity = keep * velocity + grad
    change = grad + keep * velocity if attributes["use_nesterov"] else velocity
    _update(inputs, outputs, weight - rate * change, velocity)


@older_stand_in("SGD")
def sgd(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    refuse(weight_decay=attributes["weight_decay"])  # nn.SGD adds it to the gradient itself
    weight, grad, rate, velocity, keep, is_first = map(wide, inputs)
    if not keep.any():
        _update(inputs, outputs, weight - rate * grad)
        return
    velocity = np.where(is_first, grad, keep * velocity + (1 - attributes["dampening"]) * grad)
    change = grad + keep * velocity if attributes["nesterov"] else velocity
    _update([inputs[0], inputs[3], inputs[5]], outputs, weight - rate * change, velocity, np.zeros(is_first.shape))
