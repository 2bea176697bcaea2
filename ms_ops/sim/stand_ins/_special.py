"""Special functions that NumPy lacks."""

import math
from statistics import NormalDist

import numpy as np

from ._formula import Array

erf = np.vectorize(math.erf, otypes=[float])
erfc = np.vectorize(math.erfc, otypes=[float])
_quantile = np.vectorize(NormalDist().inv_cdf, otypes=[float])


def erfinv(x: Array) -> Array:
    inside = np.abs(x) < 1
    size = np.where(inside, np.abs(x), 0)
    # 1 - size loses a small size, where the first term of the series is exact enough.
    root = np.where(size < 1e-6, size * math.sqrt(math.pi) / 2, -_quantile((1 - size) / 2) / math.sqrt(2))
    return np.copysign(np.where(inside, root, np.where(np.abs(x) == 1, np.inf, np.nan)), x)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.logaddexp(0, x)


def xlogy(x: Array, y: Array) -> Array:
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y * 1.0))


def logsumexp(x: Array, axis: int | tuple[int, ...] | None) -> Array:
    """Keeps the reduced axes."""
    largest = x.max(axis, keepdims=True)
    largest = np.where(np.isfinite(largest), largest, 0)
    return largest + np.log(np.exp(x - largest).sum(axis, keepdims=True))
