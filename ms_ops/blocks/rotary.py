"""`apply_rotary`: RoPE as a model calls it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from mindspore import Tensor, ops

from .. import library
from .rotary_kernel import rotate
from .rotary_rule import INPUTS, OUTPUTS, SETTINGS, check, rule
from .rotary_steps import Sections, rotated_in_steps
from .table_rows import checked_positions


def _rotated(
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
    if library.device() == "CPU":
        return rotate(q, k, cos, sin, ids, layout, mode, rotary_dim, rotary_start, sections, cast_tables, False)
    return rotated_in_steps(q, k, cos, sin, ids, layout, mode, rotary_dim, rotary_start, sections, cast_tables)


@library.operator(
    "ms_ops::apply_rotary", rule, inputs=INPUTS, outputs=OUTPUTS, settings=SETTINGS, check=check, static_ranks=True
)
def apply_rotary(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    *,
    layout: str = "BSND",
    mode: int | str = "half",
    position_ids: Tensor | None = None,
    rotary_dim: int | None = None,
    rotary_start: int = 0,
    sections: Sequence[int] | None = None,
    cast_tables: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Applies rotary position embedding to queries and keys, from tables with a row per position.

    Args:
        q: The queries, in float32, float16 or bfloat16.
        k: The keys, or None. They may have other heads and another head size, and without `position_ids` another
            length.
        cos: Shape (positions, width) or (batch, positions, width), in float32 or the dtype of `q`, or in half precision
            beside a float32 `q`. Channels beyond the width pass through.
        sin: The shape and dtype of `cos`.
        layout: The order of the axes: "BSND", "BNSD", "SBND", or "TND" for packed tokens.
        mode: As for `rotary_position_embedding`.
        position_ids: Each token's row of the tables, in int32 or int64, with shape (sequence,) or (batch, sequence)
            in every layout. Without it, token i takes row i.
        rotary_dim: How many channels are rotated. The tables are that wide, or half as wide for one angle per pair.
        rotary_start: The first rotated channel. A negative one counts from the end of each tensor's own head.
        sections: For several position axes (M-RoPE), how many pairs follow each. `position_ids` then has a leading axis
            of that length.
        cast_tables: Rounds float32 tables to the dtype of `q`, which on Ascend saves widening `q` and `k`.

    Returns:
        `(q, k)`, rotated.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape or a setting does not fit.
        RuntimeError: On CPU, if a position id is not a row of the tables.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> q = ms.Tensor([[[1, 2, 3, 4, 5, 6]]], ms.float32)
        >>> cos, sin = ms.Tensor([[1] * 4, [0] * 4], ms.float32), ms.Tensor([[0] * 4, [1] * 4], ms.float32)
        >>> ms_ops.apply_rotary(q, q, cos, sin, layout="TND", position_ids=ms.Tensor([1]))[0].asnumpy().tolist()
        [[[-3.0, -4.0, 1.0, 2.0, 5.0, 6.0]]]
    """
    ids = None if position_ids is None else checked_positions(position_ids, cos)
    return _rotated(q, k, cos, sin, ids, layout, mode, rotary_dim, rotary_start, sections, cast_tables)  # type: ignore[arg-type]


@ops.constexpr
def _positions(window: tuple[int, int]) -> Tensor:
    return Tensor(np.arange(*window))


@apply_rotary.on_window
def _on_window(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    layout: str,
    mode: int,
    rotary_dim: int | None,
    rotary_start: int,
    cast_tables: bool,
    window: tuple[int, int],
) -> tuple[Tensor, Tensor | None]:
    """A rank's part of the sequence takes its own rows of whole tables."""
    return _rotated(q, k, cos, sin, _positions(window), layout, mode, rotary_dim, rotary_start, None, cast_tables)


ApplyRotary = apply_rotary.cell(
    "ApplyRotary",
    """`apply_rotary` as a Cell, called with `(q, k, cos, sin, position_ids=None)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> q, cos, sin = ms.Tensor([[[1.0, 2.0]]]), ms.Tensor([[0.0, 0.0]]), ms.Tensor([[1.0, 1.0]])
        >>> ms_ops.nn.ApplyRotary("TND")(q, q, cos, sin)[1].asnumpy().tolist()
        [[[-2.0, 1.0]]]
    """,
)
