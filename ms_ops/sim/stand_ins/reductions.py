"""Reductions, scans and counts. `keepDim` and `dtype` only say what the output's shape and type already do."""

from collections.abc import Callable

import numpy as np

from ._formula import Array, axes, family, formula, given
from ._special import logsumexp

_OVER = "const aclIntArray *dim, bool keepDim"


def _picked(x: Array, dim: int, find: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The values and the indices that `find` picks along the last axis, once `dim` has been moved there."""
    x = np.moveaxis(np.atleast_1d(x), dim, -1)
    indices = find(x)
    return np.take_along_axis(x, indices[..., None], -1), indices


def _kth(x: Array, k: int) -> Array:
    return x.argsort(kind="stable")[..., k]


def _median(x: Array) -> Array:
    """The lower of two middle values, or the first NaN."""
    return np.where(np.isnan(x).any(-1), np.isnan(x).argmax(-1), _kth(x, (x.shape[-1] - 1) // 2))


def _running(extreme: np.ufunc, x: Array, dim: int) -> tuple[Array, Array]:
    """Among equal values, the last one gives the index."""
    x = np.atleast_1d(x).swapaxes(dim, -1)
    values = extreme.accumulate(x, -1)
    indices = np.maximum.accumulate(np.where((x == values) | np.isnan(x), np.arange(x.shape[-1]), 0), -1)
    return values.swapaxes(dim, -1), indices.swapaxes(dim, -1)


family(
    f"const aclTensor *self, {_OVER}, aclTensor *out",
    All=lambda x, dims, keep: x.all(axes(dims, x)),
    Any=lambda x, dims, keep: x.any(axes(dims, x)),
    LogSumExp=lambda x, dims, keep: logsumexp(x * 1.0, axes(dims, x)),
)
family(
    "const aclTensor *self, int64_t dim, bool keepDim, aclTensor *valuesOut, aclTensor *indicesOut",
    MaxDim=lambda x, dim, keep: _picked(x, dim, lambda rows: rows.argmax(-1)),
    MinDim=lambda x, dim, keep: _picked(x, dim, lambda rows: rows.argmin(-1)),
    MedianDim=lambda x, dim, keep: _picked(x, dim, _median),
)
family(
    "const aclTensor *self, int64_t dim, aclTensor *valuesOut, aclTensor *indicesOut",
    Cummax=lambda x, dim: _running(np.maximum, x, dim),
    Cummin=lambda x, dim: _running(np.minimum, x, dim),
)
_SPREAD = "const aclTensor *self, const aclIntArray *dim, int64_t correction, bool keepDim, aclTensor *out"
family(
    _SPREAD,
    Std=lambda x, dims, correction, keep: x.std(axes(dims, x), ddof=correction),
    VarCorrection=lambda x, dims, correction, keep: x.var(axes(dims, x), ddof=correction),
)
family(
    f"{_SPREAD}, aclTensor *meanOut",
    StdMeanCorrection=lambda x, dims, correction, keep: (x.std(axes(dims, x), ddof=correction), x.mean(axes(dims, x))),
    VarMean=lambda x, dims, correction, keep: (x.var(axes(dims, x), ddof=correction), x.mean(axes(dims, x))),
)


@formula("aclnnArgMin(const aclTensor *self, int64_t dim, bool keepDim, aclTensor *out)")
def argmin(x: Array, dim: int, keep: bool) -> Array:
    return np.atleast_1d(x).argmin(dim)


@formula("aclnnMedian(const aclTensor *self, aclTensor *valuesOut)")
def median(x: Array) -> Array:
    return _picked(x.ravel(), 0, _median)[0]


@formula(
    "aclnnKthvalue(const aclTensor *self, int64_t k, int64_t dim, bool keepDim, aclTensor *valuesOut,"
    " aclTensor *indicesOut)"
)
def kth_value(x: Array, k: int, dim: int, keep: bool) -> tuple[Array, Array]:
    return _picked(x, dim, lambda rows: _kth(rows, k - 1))


@formula(f"aclnnNorm(const aclTensor *self, const aclScalar *p, {_OVER}, aclTensor *out)")
@formula(
    f"aclnnLinalgVectorNorm(const aclTensor *self, const aclScalar *ord, {_OVER}, aclDataType dtype, aclTensor *out)"
)
def norm(x: Array, order: float, dims: list[int], keep: bool, dtype: int | None = None) -> Array:
    sizes, over = np.abs(x), axes(dims, x)
    if np.isinf(order):
        return sizes.max(over) if order > 0 else sizes.min(over)
    return (sizes**order).sum(over) ** (1 / order) if order else (sizes != 0).sum(over)


@formula("aclnnProd(const aclTensor *self, aclDataType dtype, aclTensor *out)")
def product(x: Array, dtype: int) -> Array:
    return x.prod()


@formula("aclnnProdDim(const aclTensor *self, int64_t dim, bool keepDim, aclDataType dtype, aclTensor *out)")
def product_along(x: Array, dim: int, keep: bool, dtype: int) -> Array:
    return x.prod(axes([dim], x))


@formula(f"aclnnReduceNansum(const aclTensor *self, {_OVER}, aclDataType dtype, aclTensor *out)")
def nansum(x: Array, dims: list[int], keep: bool, dtype: int) -> Array:
    return np.nansum(x, axes(dims, x))


@formula("aclnnEqual(const aclTensor *self, const aclTensor *other, aclTensor *out)")
def equal(x: Array, other: Array) -> bool:
    return np.array_equal(x, other)


@formula("aclnnHistc(const aclTensor *self, int64_t bins, const aclScalar *min, const aclScalar *max, aclTensor *out)")
def histogram(x: Array, bins: int, low: float, high: float) -> Array:
    if low == high and x.size:
        low, high = x.min(), x.max()
    return np.histogram(x, bins, (low - 1, high + 1) if low == high else (low, high))[0]


@formula("aclnnBincount(const aclTensor *self, const aclTensor *weights, int64_t minlength, aclTensor *out)")
def bincount(x: Array, weights: Array, least: int) -> Array:
    return np.bincount(x, weights if given(weights) else None, least)
