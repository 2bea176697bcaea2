"""`apply_rotary` in steps, as Ascend runs it: the tables get a row per token, once, and then q and k are rotated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from mindspore import Tensor, float32, mint, ops

from ..ops.rope.formulas import INTERLEAVE, QUARTER
from ..ops.rope.operators import rope
from ..ops.rope.partial import partial_rope
from ..ops.shapes import element_count, reshape, surely_equal, transpose
from .table_rows import looked_up

Sections = Sequence[int] | None
SEQUENCE_AXES = {"BSND": 1, "BNSD": 2, "SBND": 0, "TND": 0}


@ops.constexpr
def _pairs_in_a_run(mode: int, rotated: int) -> int:
    """A table row has the first members of this many pairs, then their second members, and so on."""
    return 1 if mode == INTERLEAVE else rotated // (4 if mode == QUARTER else 2)


@ops.constexpr
def _section_masks(sections: Sequence[int], mode: int, dtype: object) -> Tensor:
    """For each section, 1 in its channels and 0 in the others."""
    of_pair = np.repeat(np.arange(len(sections)), sections)
    of_channel = of_pair.reshape(-1, 1, _pairs_in_a_run(mode, 2 * len(of_pair))).repeat(2, 1).ravel()
    return Tensor(of_channel == np.arange(len(sections)).reshape(-1, 1, 1, 1), dtype)


def _at_full_width(table: Tensor, mode: int, rotary_dim: int | None) -> Tensor:
    if rotary_dim is None or surely_equal(table.shape[-1], rotary_dim):
        return table
    run = _pairs_in_a_run(mode, rotary_dim)
    runs = element_count(table.shape) // run
    repeated = ops.broadcast_to(reshape(table, (runs, 1, run)), (runs, rotary_dim // table.shape[-1], run))
    return reshape(repeated, table.shape[:-1] + (rotary_dim,))


def _per_token(table: Tensor, ids: Tensor | None, length: int, has_sections: bool) -> Tensor:
    if ids is None:
        if surely_equal(table.shape[-2], length):
            return table
        return table[:length] if table.ndim == 2 else table[:, :length]
    if ids.ndim == (2 if has_sections else 1):
        ids = reshape(ids, ids.shape[:-1] + (1, length))
    return looked_up(table if table.ndim == 3 else reshape(table, (1,) + table.shape), ids)


def _for_layout(table: Tensor, layout: str) -> Tensor:
    batch, sequence, width = ((1,) + table.shape)[-3:]
    if layout == "BSND":
        return reshape(table, (batch, sequence, 1, width))
    if layout == "BNSD":
        return reshape(table, (batch, 1, sequence, width))
    if layout == "TND":
        return reshape(table, (sequence, 1, width))
    return reshape(table if surely_equal(batch, 1) else transpose(table, (1, 0, 2)), (sequence, batch, 1, width))


def _table_for(
    x: Tensor,
    table: Tensor,
    ids: Tensor | None,
    layout: str,
    mode: int,
    rotary_dim: int | None,
    sections: Sections,
    cast_tables: bool,
) -> Tensor:
    table = _per_token(table, ids, x.shape[SEQUENCE_AXES[layout]], sections is not None)
    if table.dtype != x.dtype and (cast_tables or x.dtype == float32):
        table = table.astype(x.dtype)
    table = _at_full_width(table, mode, rotary_dim)
    if sections is not None:
        table = mint.sum(mint.mul(table, _section_masks(sections, mode, table.dtype)), 0)
    return _for_layout(table, layout)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, mode: int, start: int) -> Tensor:
    if surely_equal(cos.shape[-1], x.shape[-1]) and cos.dtype == x.dtype:
        return rope(x, cos, sin, mode)
    return partial_rope(x, cos, sin, mode, start)


def rotated_in_steps(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    ids: Tensor | None,
    layout: str,
    mode: int,
    rotary_dim: int | None,
    rotary_start: int,
    sections: Sections,
    cast_tables: bool,
) -> tuple[Tensor, Tensor | None]:
    own_cos = _table_for(q, cos, ids, layout, mode, rotary_dim, sections, cast_tables)
    own_sin = _table_for(q, sin, ids, layout, mode, rotary_dim, sections, cast_tables)
    rotated_q, axis = _rotated(q, own_cos, own_sin, mode, rotary_start), SEQUENCE_AXES[layout]
    if k is None:
        return rotated_q, None
    if ids is None and not surely_equal(q.shape[axis], k.shape[axis]):
        own_cos = _table_for(k, cos, ids, layout, mode, rotary_dim, sections, cast_tables)
        own_sin = _table_for(k, sin, ids, layout, mode, rotary_dim, sections, cast_tables)
    return rotated_q, _rotated(k, own_cos, own_sin, mode, rotary_start)
