"""What follows the backward pass: the check for overflow and the update."""

import numpy as np

from .._stand_in import stand_in
from ._formula import Array, formula, wide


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
