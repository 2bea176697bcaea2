"""The MoE operators as sorts, gathers and sums. Memory goes by the rows, which may be far fewer than the slots."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor, float32, int32, mint, ops

from ... import library
from ..private_primitives import index_add
from ..shapes import choices_per_token, element_count


def flat(tensor: Tensor) -> Tensor:
    return tensor.reshape((element_count(tensor.shape),))


def inverse(permutation: Tensor) -> Tensor:
    positions = mint.arange(permutation.shape[0], dtype=int32)
    return index_add(mint.zeros_like(positions), 0, permutation, positions)  # A scatter would refuse an empty tensor.


def _between(vector: Tensor, start: int, end: int) -> Tensor:
    """A backward graph cannot hold `vector[start:end]` with variables, and `ops.slice` refuses an empty tensor.

    Eagerly, MindSpore would keep memory for each shape that `strided_slice` sees.
    """
    return ops.strided_slice(vector, (start,), (end,), (1,)) if library.is_compiling() else vector[start:end]


def sort(indices: Tensor) -> tuple[Tensor, Tensor]:
    """The slot of each row, and the row of each slot."""
    slots = mint.sort(flat(indices), stable=True)[1].astype(int32)
    return slots, inverse(slots)


def _token_of(slots: Tensor, topk: int) -> Tensor:
    return mint.div(slots, topk, rounding_mode="floor")


def first_rows(tokens: Tensor, indices: Tensor, slots: Tensor, count: int | None) -> Tensor:
    if count is not None:
        slots = slots[: element_count(indices.shape) if count == 0 else count]
    return mint.index_select(tokens, 0, _token_of(slots, choices_per_token(indices)))


def window_of_rows(
    tokens: Tensor, indices: Tensor, probs: Tensor | None, slots: Tensor, row_range: Sequence[int]
) -> tuple[Tensor, Tensor | None]:
    start, end = row_range
    slots = _between(slots, start, end)
    rows = mint.index_select(tokens, 0, _token_of(slots, choices_per_token(indices)))
    return rows, None if probs is None else mint.index_select(flat(probs), 0, slots)


def from_row_zero(sorted_indices: Tensor, row_range: Sequence[int]) -> Tensor:
    """Renumbers the rows so that the window comes first. The rest then count as dropped."""
    start, _ = row_range
    return mint.remainder(mint.sub(sorted_indices, start), sorted_indices.shape[0])


def weights(probs: Tensor | None, sorted_indices: Tensor, topk: int, like: Tensor) -> Tensor:
    return mint.ones((sorted_indices.shape[0] // topk, topk), dtype=like.dtype) if probs is None else probs


def _slot_of_each_row(sorted_indices: Tensor, rows: Tensor) -> Tensor:
    return _between(inverse(sorted_indices), 0, rows.shape[0])


def _weight_of_each_row(probs: Tensor, slots: Tensor) -> Tensor:
    return mint.index_select(probs.astype(float32).reshape((element_count(probs.shape), 1)), 0, slots)


def weighted_sum(rows: Tensor, sorted_indices: Tensor, probs: Tensor) -> Tensor:
    slots = _slot_of_each_row(sorted_indices, rows)
    weighted = rows.astype(float32) * _weight_of_each_row(probs, slots)
    total = mint.zeros((probs.shape[0], rows.shape[1]), dtype=float32)
    return index_add(total, 0, _token_of(slots, probs.shape[1]), weighted).astype(rows.dtype)


def weighted_sum_gradients(
    rows: Tensor, gradient: Tensor, sorted_indices: Tensor, probs: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    slots = _slot_of_each_row(sorted_indices, rows)
    if probs is None:
        return mint.index_select(gradient, 0, slots), None
    upstream = mint.index_select(gradient, 0, _token_of(slots, probs.shape[1])).astype(float32)
    d_rows, dots = upstream * _weight_of_each_row(probs, slots), mint.sum(upstream * rows.astype(float32), 1)
    d_probs = index_add(mint.zeros(sorted_indices.shape, dtype=float32), 0, slots, dots)
    return d_rows.astype(rows.dtype), d_probs.astype(probs.dtype).reshape(probs.shape)
