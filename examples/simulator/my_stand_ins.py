"""A stand-in for a function that neither CANN nor MindSpore has, as your own kernel would be."""

import numpy as np

from ms_ops.sim import stand_in


@stand_in("aclnnScaleInputs(const aclTensor *x, int64_t factor, aclTensor *y)")
def scale_inputs(x: np.ndarray, factor: int, y: np.ndarray) -> None:
    y[...] = x * factor
