"""Looks up the rows of a position table, for `apply_rotary`."""

from __future__ import annotations

import numpy as np
from mindspore import Tensor, float32, int64, mint, ops

from .. import library
from ..library import FLOATS, Call, Input, Output, Rule
from ..ops.private_primitives import index_add
from ..ops.shapes import element_count, reshape, surely_equal

POSITION_IDS = Input(dtypes=["int32", "int64"], ranks=[1, 2, 3])
_TABLE_AND_IDS = {"table": Input(dtypes=FLOATS), "ids": Input(dtypes=["int64"])}


def _ids_rule(call: Call) -> Rule:
    ids, table = ("sections", "batch", "sequence")[-len(call.shape("position_ids")) :], ("tables", "positions", "width")
    return Rule({"position_ids": ids, "checked": ids, "cos": table[-len(call.shape("cos")) :]})


@library.operator(
    "ms_ops::checked_positions",
    _ids_rule,
    inputs={"position_ids": POSITION_IDS, "cos": Input(dtypes=FLOATS, ranks=[2, 3])},
    outputs={"checked": Output(dtype="int64")},
    label="position lookup",
    zero_when_empty=True,
)
def _checked_positions(position_ids: Tensor, cos: Tensor) -> Tensor:
    """Only the CPU kernel checks. On Ascend that would make the host wait for the card."""
    return position_ids.astype(int64)


_checked_positions.cpu_kernel(None, "checked_positions", checks_contents=True)


@library.operator(
    "ms_ops::selected_rows",
    "table[positions width], ids[tokens] -> rows[tokens width]",
    inputs=_TABLE_AND_IDS,
    zero_when_empty=True,
)
def _selected_rows(table: Tensor, ids: Tensor) -> Tensor:
    """The gradient of MindSpore's `gather` has no aclnn function, and a graph cannot differentiate that of this."""
    return mint.index_select(table, 0, ids)


@library.operator(
    "ms_ops::summed_by_id",
    "table[positions width], ids[tokens], rows[tokens width] -> summed[=table]",
    inputs=_TABLE_AND_IDS | {"rows": Input(like="table")},
    zero_when_empty=True,
)
def _summed_by_id(table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    return index_add(mint.zeros(table.shape, dtype=float32), 0, ids, rows.astype(float32)).astype(table.dtype)


checked_positions, _select, _sum = _checked_positions.local(), _selected_rows.local(), _summed_by_id.local()


@_selected_rows.backward
def _select_backward(gradient: Tensor, table: Tensor, ids: Tensor) -> tuple[Tensor, None]:
    return _sum(table, ids, gradient), None


@_summed_by_id.backward
def _sum_backward(gradient: Tensor, ids: Tensor) -> tuple[None, None, Tensor]:
    return None, None, _select(gradient, ids)


@ops.constexpr
def _constant_column(count: int) -> Tensor:
    return Tensor(np.arange(count).reshape(count, 1))


def _column_of_numbers(count: int) -> Tensor:
    return _constant_column(count) if ops.isconstant(count) else ops.arange(count).reshape((count, 1))


def looked_up(table: Tensor, ids: Tensor) -> Tensor:
    """The rows of a (batch, positions, width) table for (..., batch, sequence) ids. Either batch may be 1."""
    batch, positions, width = table.shape
    rows = ids if surely_equal(batch, 1) else ids + _column_of_numbers(batch) * positions
    every_row, wanted = reshape(table, (batch * positions, width)), reshape(rows, (element_count(rows.shape),))
    return reshape(_select(every_row, wanted), rows.shape + (width,))
