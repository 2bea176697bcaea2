"""The three products on Ascend, by MindSpore's primitive for aclnnGroupedMatmulV4.

CANN learns from a tensor's strides that it is transposed. A graph hands such a view only to MindSpore's own
primitives, so a binding of ours would get a transposed copy.
"""

from __future__ import annotations

from mindspore import Tensor, int64, mint, ops
from mindspore.ops.auto_generate import GroupedMatmulV4

from ..shapes import reshape

_ONE_OUTPUT, _COUNTS, _NO_ACTIVATION = 3, 1, 0
_BY_ROWS, _BY_SUMMED_AXIS = 0, 2
_grouped = GroupedMatmulV4()


@ops.constexpr
def _zero(dtype: object) -> Tensor:
    """With it `where` is one launch. `masked_fill` is two, and passes over the product twice."""
    return Tensor([0.0], dtype)


def _multiply(left: Tensor, right: Tensor, group_sizes: Tensor, grouping: int) -> Tensor:
    counts = group_sizes if group_sizes.dtype == int64 else group_sizes.astype(int64)
    return _grouped(
        [left], [right], None, None, None, None, None, None, counts, None, None, None,
        _ONE_OUTPUT, grouping, _COUNTS, _NO_ACTIVATION,
    )[0]  # fmt: skip


def rows_by_weight(x: Tensor, weight: Tensor, group_sizes: Tensor) -> Tensor:
    """CANN does not write the rows past the last group. They may hold NaN, so a factor of 0 would not clear them."""
    rows = x.shape[0]
    is_past = mint.greater_equal(mint.arange(0, rows, 1, dtype=int64), mint.sum(group_sizes, dtype=int64))
    return mint.where(reshape(is_past, (rows, 1)), _zero(x.dtype), _multiply(x, weight, group_sizes, _BY_ROWS))


def rows_by_transposed_weight(dy: Tensor, weight: Tensor, group_sizes: Tensor) -> Tensor:
    return rows_by_weight(dy, mint.transpose(weight, 1, 2), group_sizes)


def transposed_rows_by_rows(x: Tensor, dy: Tensor, group_sizes: Tensor) -> Tensor:
    """CANN itself writes the zeros of an empty group."""
    return _multiply(mint.transpose(x, 0, 1), dy, group_sizes, _BY_SUMMED_AXIS)
