"""The three products on Ascend, by MindSpore's primitive for aclnnGroupedMatmulV4.

CANN learns from a tensor's strides that it is transposed. A graph hands such a view only to MindSpore's own
primitives, so a binding of ours would get a transposed copy.
"""

from __future__ import annotations

import functools

from mindspore import Tensor, int64, mint, nn, ops
from mindspore.ops.auto_generate import GroupedMatmulV4

from ... import library
from ..private_primitives import is_traced
from ..shapes import reshape, transpose

_ONE_OUTPUT, _COUNTS, _NO_ACTIVATION = 3, 1, 0
_BY_ROWS, _BY_SUMMED_AXIS = 0, 2
_grouped, _expand_dims, _squeeze = GroupedMatmulV4(), ops.ExpandDims(), ops.Squeeze(0)


@ops.constexpr
@functools.cache  # or each eager call would copy it to the card
def _zero(dtype: object) -> Tensor:
    """With it `where` is one launch. `masked_fill` is two, and passes over the product twice."""
    return Tensor([0.0], dtype)


def _dense(rows: Tensor) -> Tensor:
    """CANN refuses rows that are a view with other strides than it expects. Only such a view is copied.

    In a graph `contiguous` always copies, and a pair of reshapes is folded away. This pair launches nothing, and takes
    no view.
    """
    return _squeeze(_expand_dims(rows, 0)) if library.is_compiling() else rows.contiguous()


class _TransposedView(nn.Cell):
    """A graph fails to differentiate a view that a backward function has made, unless a bprop hides it."""

    def construct(self, tensor: Tensor) -> Tensor:
        return mint.transpose(tensor, -1, -2)

    def bprop(self, tensor: Tensor, view: Tensor, gradient: Tensor) -> tuple[Tensor]:
        return (transpose(gradient, (0, 2, 1) if gradient.ndim == 3 else (1, 0)),)


_transposed_view = _TransposedView()


def _transposed(tensor: Tensor) -> Tensor:
    return _transposed_view(tensor) if library.is_compiling() else mint.transpose(tensor, -1, -2)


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
    is_past = reshape(is_past, (rows, 1))
    if library.is_compiling() and is_traced():  # A trace differentiates these steps, and would leave dx unwritten too.
        x = mint.where(is_past, _zero(x.dtype), x)
    return mint.where(is_past, _zero(x.dtype), _multiply(_dense(x), weight, group_sizes, _BY_ROWS))


def rows_by_transposed_weight(dy: Tensor, weight: Tensor, group_sizes: Tensor) -> Tensor:
    return rows_by_weight(dy, _transposed(weight), group_sizes)


def transposed_rows_by_rows(x: Tensor, dy: Tensor, group_sizes: Tensor) -> Tensor:
    """CANN itself writes the zeros of an empty group."""
    return _multiply(_transposed(_dense(x)), _dense(dy), group_sizes, _BY_SUMMED_AXIS)
