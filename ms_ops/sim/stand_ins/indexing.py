"""Reading and writing by index, and the embedding's backward function."""

from typing import Any

import numpy as np

from .._stand_in import stand_in
from ._formula import Array, formula, given, in_range, put, wide


def _subscript(indices: list[Array]) -> tuple[Any, ...]:
    """An empty tensor stands for a whole axis."""
    return tuple(each if given(each) else slice(None) for each in indices)


def _along(x: Array, dim: int, index: Any) -> tuple[Any, ...]:
    return *[slice(None)] * (dim % x.ndim), index


@formula("aclnnIndex(const aclTensor *self, const aclTensorList *indices, aclTensor *out)")
def index(x: Array, indices: list[Array]) -> Array:
    return x[_subscript(indices)]


@formula(
    "aclnnIndexPutImpl(aclTensor *selfRef, const aclTensorList *indices, const aclTensor *values, bool accumulate,"
    " bool unsafe)"
)
def index_put(x: Array, indices: list[Array], values: Array, accumulate: bool, unsafe: bool = False) -> Array:
    if not any(map(given, indices)):  # these are indices that select nothing, since some axis must have one
        return x
    if accumulate:
        np.add.at(x, _subscript(indices), values)
    else:
        x[_subscript(indices)] = values
    return x


@formula("aclnnInplacePut(aclTensor *selfRef, const aclTensor *index, const aclTensor *source, bool accumulate)")
def put_flat(x: Array, indices: Array, values: Array, accumulate: bool) -> Array:
    return index_put(x.ravel(), [indices.ravel()], values.ravel(), accumulate)


@formula("aclnnTake(const aclTensor *self, const aclTensor *index, aclTensor *out)")
def take(x: Array, indices: Array) -> Array:
    return x.take(indices)


@formula("aclnnGatherNd(const aclTensor *self, const aclTensor *indices, bool negativeIndexSupport, aclTensor *out)")
def gather_nd(x: Array, indices: Array, may_be_negative: bool) -> Array:
    return x[tuple(np.moveaxis(indices if may_be_negative else in_range(indices, max(x.shape)), -1, 0))]


_FILL = "int64_t dim, const aclIntArray *index, const aclScalar *value"


@formula(f"aclnnIndexFillTensor(const aclTensor *self, {_FILL}, aclTensor *out)")
@formula(f"aclnnInplaceIndexFillTensor(aclTensor *selfRef, {_FILL})")
@formula("aclnnInplaceIndexCopy(aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclTensor *source)")
def set_slices(x: Array, dim: int, indices: Any, value: Array | float) -> Array:
    x = np.atleast_1d(x)
    x[_along(x, dim, np.array(indices, np.int64, ndmin=1))] = value
    return x


@formula("aclnnInplaceMaskedScatter(aclTensor *selfRef, const aclTensor *mask, const aclTensor *source)")
def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    mask = np.broadcast_to(mask != 0, x.shape)
    x[mask] = source.take(np.arange(mask.sum()))
    return x


@formula("aclnnInplaceFillDiagonal(aclTensor *selfRef, const aclScalar *fillValue, bool wrap)")
def fill_diagonal(x: Array, value: float, wrap: bool) -> Array:
    np.fill_diagonal(x, value, wrap)
    return x


@formula(
    "aclnnSearchSorted(const aclTensor *sortedSequence, const aclTensor *self, bool outInt32, bool right,"
    " const aclTensor *sorter, aclTensor *out)"
)
def search_sorted(sequences: Array, x: Array, int32: bool, right: bool, sorter: Array) -> Array:
    if given(sorter):
        sequences = np.take_along_axis(sequences, sorter, -1)
    rows = sequences.reshape(-1, sequences.shape[-1])
    pairs = zip(rows, x.reshape(len(rows), -1), strict=True)
    return np.array([row.searchsorted(values, "right" if right else "left") for row, values in pairs])


@formula(
    "aclnnOneHot(const aclTensor *self, int numClasses, const aclTensor *onValue, const aclTensor *offValue,"
    " int64_t axis, aclTensor *out)"
)
def one_hot(x: Array, classes: int, on: Array, off: Array, axis: int) -> Array:
    return np.moveaxis(np.where(x[..., None] == np.arange(classes), on, off), -1, axis)


@stand_in(
    "aclnnEmbeddingDenseBackward(const aclTensor *grad, const aclTensor *indices, uint64_t numWeights,"
    " uint64_t paddingIdx, bool scaleGradByFreq, aclTensor *out)"
)
def embedding_backward(dy: Array, indices: Array, rows: int, padding: int, by_frequency: bool, out: Array) -> None:
    used, places, counts = np.unique(in_range(indices.ravel(), rows), return_inverse=True, return_counts=True)
    sums = np.zeros((len(used), out.shape[-1]))
    np.add.at(sums, places, wide(dy).reshape(-1, out.shape[-1]))
    put(out, 0)
    out[used] = sums / counts[:, None] if by_frequency else sums
    if padding < rows:  # no padding is -1, which is large without a sign
        out[padding] = 0


@stand_in("aclnnEmbeddingRenorm(aclTensor *selfRef, const aclTensor *indices, double maxNorm, double normType)")
def embedding_renorm(table: Array, indices: Array, limit: float, order: float) -> None:
    used = np.unique(indices)
    rows = wide(table[used])
    norms = np.linalg.norm(rows, order, 1, keepdims=True)
    table[used] = rows * np.where(norms > limit, limit / (norms + 1e-7), 1)
