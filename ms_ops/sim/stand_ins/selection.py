"""Functions whose output has a shape that depends on the values."""

import numpy as np

from .._arguments import shrink
from .._stand_in import stand_in
from ._formula import Array

_NO_DIM = 1000  # how MindSpore says None
_OUTS = "aclTensor *valueOut, aclTensor *inverseOut"


def _write(out: Array, value: Array) -> None:
    shrink(out, value.shape)[...] = value


@stand_in("aclnnNonzero(const aclTensor *self, aclTensor *out)")
def nonzero(x: Array, out: Array) -> None:
    _write(out, np.argwhere(x))


@stand_in("aclnnNonzeroV2(const aclTensor *self, aclTensor *out)")
def nonzero_by_axis(x: Array, out: Array) -> None:
    _write(out, np.argwhere(x).T)


@stand_in("aclnnMaskedSelect(const aclTensor *self, const aclTensor *mask, aclTensor *out)")
def masked_select(x: Array, mask: Array, out: Array) -> None:
    x, mask = np.broadcast_arrays(x, mask != 0)
    _write(out, x[mask])


@stand_in(
    f"aclnnUnique2(const aclTensor *self, bool sorted, bool returnInverse, bool returnCounts, {_OUTS},"
    " aclTensor *countsOut)"
)
def unique(x: Array, in_order: bool, with_inverse: bool, with_counts: bool, *outs: Array) -> None:
    """Sorted is one of the orders that unsorted allows."""
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True, equal_nan=False)
    _write(outs[0], values)
    if with_inverse or with_counts:
        _write(outs[1], inverse.reshape(x.shape))
    if with_counts:
        _write(outs[2], counts)


@stand_in(
    f"aclnnUniqueDim(const aclTensor *self, bool sorted, bool returnInverse, int64_t dim, {_OUTS},"
    " aclTensor *countsOut)"
)
def unique_slices(x: Array, in_order: bool, with_inverse: bool, dim: int, *outs: Array) -> None:
    for out, value in zip(outs, np.unique(x, return_inverse=True, return_counts=True, axis=dim), strict=True):
        _write(out, value)


@stand_in(
    f"aclnnUniqueConsecutive(const aclTensor *self, bool returnInverse, bool returnCounts, int64_t dim, {_OUTS},"
    " aclTensor *countsOut)"
)
def unique_consecutive(x: Array, with_inverse: bool, with_counts: bool, dim: int, *outs: Array) -> None:
    slices, axis = (x.ravel(), 0) if dim == _NO_DIM else (np.moveaxis(x, dim, 0), dim)
    starts = np.ones(len(slices), bool)
    starts[1:] = (slices[1:] != slices[:-1]).any(tuple(range(1, slices.ndim)))
    inverse = starts.cumsum() - 1
    _write(outs[0], np.moveaxis(slices[starts], 0, axis))
    if with_inverse:
        _write(outs[1], inverse.reshape(x.shape) if dim == _NO_DIM else inverse)
    if with_counts:
        _write(outs[2], np.bincount(inverse))
