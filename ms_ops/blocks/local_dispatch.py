"""Dispatch and combine on one rank's tensors, as three plain functions. None of them waits for the device.

They run eagerly, in graphs and inside a sharded call. `settings` is `(num_experts, capacity, local_experts, drop,
align)`. A `window` is the run of rows that this rank holds, where the rows of a capacity are split over ranks.
"""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor, float32, mint, ops

from .. import library
from ..ops.moe.operators import permute, permute_grad, unpermute
from ..ops.moe.spread import permute_first_rows
from ..ops.moe.with_ep import permute_with_ep, unpermute_with_ep
from ..ops.moe.with_map import unpermute_with_map
from ..ops.shapes import choices_per_token, element_count, reshape
from .filler_rows import add_filler_rows
from .sort_keys import expert_range, fillers_per_expert, sort_keys

Window = Sequence[int] | None
Settings = tuple[int, int | None, Window, str, int]
Choices = tuple[Tensor, ...]
Routed = tuple[Tensor, Tensor]


def _filler_slots(settings: Settings) -> int:
    """With a capacity, this is also the number of rows."""
    num_experts, capacity, local_experts, _, align = settings
    if capacity is None and align == 1:
        return 0
    start, end = expert_range(num_experts, local_experts)
    return (end - start) * fillers_per_expert(capacity, align)


def route(routing: Tensor, probs: Tensor | None, settings: Settings) -> tuple[Choices, Tensor]:
    """Decides which choices get a row. Returns them, for `to_rows`, and the int32 tokens per expert."""
    num_experts, capacity, local_experts, drop, align = settings
    weights = ops.stop_gradient(probs) if drop == "probs" and probs is not None else None
    keys, counts, kept = sort_keys(routing, weights, num_experts, capacity, local_experts, drop, align)
    return (keys, kept), counts


def _sorted_rows(matrix: Tensor, keys: Tensor, count: int, window: Window) -> tuple[Tensor, Tensor]:
    if window is not None:
        return permute_with_ep(matrix, keys, None, window)[:2]
    if library.is_compiling() and not ops.isconstant(count):
        return permute_first_rows(matrix, keys, count)
    if count == 0:  # which permute would take for all
        return permute_with_ep(matrix, keys, None, (0, 0))[:2]
    return permute(matrix, keys, count)


def _in_float32(probs: Tensor) -> Tensor:
    """It holds every half-precision value exactly, and a CPU graph cannot reshape bfloat16."""
    return probs if probs.dtype == float32 else probs.astype(float32)


def to_rows(
    tokens: Tensor, probs: Tensor | None, choices: Choices, row_count: int, settings: Settings, window: Window = None
) -> tuple[Tensor, Routed, Tensor | None]:
    """Returns `(rows, routed, row_probs)`. `row_count` is the sum of the counts, and is ignored with a capacity."""
    keys, kept = choices
    filler_slots = _filler_slots(settings)
    count = row_count if settings[1] is None else filler_slots
    fillers = -(-filler_slots // choices_per_token(kept)) if filler_slots else 0
    rows, sorted_indices = _sorted_rows(add_filler_rows(tokens, fillers) if fillers else tokens, keys, count, window)
    if probs is None:
        return rows, (sorted_indices, kept), None
    # As a matrix of their own, because CANN moves probs along with the tokens only if they have the same dtype.
    column = reshape(_in_float32(probs), (element_count(probs.shape), 1))
    if fillers:
        column = add_filler_rows(column, fillers * choices_per_token(kept))
    moved, _ = _sorted_rows(column, sorted_indices, count, window)
    row_probs = reshape(moved, (moved.shape[0],))
    return rows, (sorted_indices, kept), row_probs if probs.dtype == float32 else row_probs.astype(probs.dtype)


def _is_compact(rows: Tensor, sorted_indices: Tensor, kept: Tensor) -> bool:
    """Whether `permute_with_map` made the indices, which then have an entry per row, and not one per column."""
    sizes = rows.shape[:1] + sorted_indices.shape + kept.shape
    if library.is_compiling() and not ops.isconstant(sizes):
        return False
    return 0 < sizes[0] == sizes[1] < sizes[2] * sizes[3] and sizes[1] % sizes[2] == 0


def _weights(probs: Tensor | None, kept: Tensor, fillers: int) -> Tensor:
    """A matrix with a row for each token and filler."""
    weights = mint.ones((kept.shape[0], choices_per_token(kept)), dtype=float32) if probs is None else probs
    if weights.ndim == 1:
        weights = reshape(_in_float32(weights), (kept.shape[0], 1))
    return add_filler_rows(weights, fillers) if fillers else weights


def from_rows(rows: Tensor, routed: Routed, probs: Tensor | None, settings: Settings, window: Window = None) -> Tensor:
    """Gives each token the sum of its rows, weighted by `probs`."""
    sorted_indices, kept = routed
    filler_slots, topk = _filler_slots(settings), choices_per_token(kept)
    is_map = (not library.is_compiling() or ops.isconstant(topk)) and 1 < topk == settings[0]
    if is_map and not filler_slots and _is_compact(rows, sorted_indices, kept):
        if probs is None:
            return permute_grad(rows, sorted_indices, rows.shape[0] // kept.shape[0])
        return unpermute_with_map(rows, sorted_indices, kept, probs)

    fillers = -(-filler_slots // topk) if filler_slots else 0
    if window is not None:
        combined = unpermute_with_ep(rows, sorted_indices, _weights(probs, kept, fillers), topk, window)
    elif probs is None and not library.is_compiling():  # This one saves no rows for the backward pass.
        combined = permute_grad(rows, sorted_indices, topk)
    else:
        combined = unpermute(rows, sorted_indices, _weights(probs, kept, fillers))
    return add_filler_rows(combined, -fillers) if fillers else combined
