"""The two CANN functions in NumPy, for the simulator. They refuse what CANN's source does on a 910B."""

import numpy as np

from ms_ops.sim import stand_in


def _check(x: np.ndarray, mask: np.ndarray, fixed_triu_mask: bool) -> None:
    assert x.ndim == mask.ndim == 4 and 0 < x.shape[3] <= 4096, "x must have 4 axes, the last of 1 to 4096"
    assert mask.dtype == bool and mask.shape[2:] == x.shape[2:], "mask must be bool, with the last two axes of x"
    assert not fixed_triu_mask, "fixedTriuMask must be false"


@stand_in("""aclnnScaledMaskedSoftmax(const aclTensor *x, const aclTensor *mask, double scale, bool fixedTriuMask,
    aclTensor *y)""")
def forward(x: np.ndarray, mask: np.ndarray, scale: float, fixed_triu_mask: bool, y: np.ndarray) -> None:
    _check(x, mask, fixed_triu_mask)
    scores = np.where(mask, -10000, x * x.dtype.type(scale)).astype(np.float32)  # float16 is scaled before it widens
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    y[...] = weights / weights.sum(-1, keepdims=True)


@stand_in("""aclnnScaledMaskedSoftmaxBackward(const aclTensor *gradOutput, const aclTensor *y, const aclTensor *mask,
    double scale, bool fixTriuMask, aclTensor *out)""")
def backward(dy: np.ndarray, y: np.ndarray, mask: np.ndarray, scale: float, triu: bool, out: np.ndarray) -> None:
    _check(dy, mask, triu)
    products = dy.astype(np.float32) * y
    out[...] = np.where(mask, 0, (products - y * products.sum(-1, keepdims=True)) * scale)
