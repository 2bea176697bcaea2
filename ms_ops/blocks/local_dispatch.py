"""Dispatch and combine on one rank's tensors, as three plain functions. None of them waits for the device.

They run eagerly, in graphs and inside a sharded call. `settings` is `(num_experts, capacity, local_experts, drop,
align)`. A `window` is the run of rows that this rank holds, where the rows of a capacity are split over ranks.
"""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor, float32, mint

from ..ops.moe.operators import permute, unpermute
from ..ops.moe.with_ep import permute_with_ep, unpermute_with_ep
from ..ops.shapes import choices_per_token, element_count, reshape
from .filler_rows import add_filler_rows
from .sort_keys import expert_range, sort_keys

Window = Sequence[int] | None
Settings = tuple[int, int | None, Window, str, int]
Choices = tuple[Tensor, ...]
Routed = tuple[Tensor, Tensor]


def _row_count(settings: Settings) -> int:
    start, end = expert_range(settings[0], settings[2])
    return (end - start) * (settings[1] or 0)


def route(routing: Tensor, probs: Tensor | None, settings: Settings) -> tuple[Choices, Tensor]:
    """Decides which choices get a row. Returns them, for `to_rows`, and the int32 tokens per expert."""
    keys, counts, kept = sort_keys(routing, settings[0], settings[1], settings[2])
    return (keys, kept), counts


def to_rows(
    tokens: Tensor, probs: Tensor | None, choices: Choices, row_count: int, settings: Settings, window: Window = None
) -> tuple[Tensor, Routed, Tensor | None]:
    """Returns `(rows, routed, row_probs)`. `row_count` is the sum of the counts, and is ignored with a capacity."""
    keys, kept = choices
    topk = choices_per_token(kept)
    fillers = -(-_row_count(settings) // topk)
    padded = tokens if settings[1] is None else add_filler_rows(tokens, fillers)
    row_range = (0, row_count if settings[1] is None else _row_count(settings)) if window is None else window
    if settings[1] is not None and window is None:
        rows, sorted_indices = permute(padded, keys, row_range[1])
    else:
        rows, sorted_indices, _ = permute_with_ep(padded, keys, None, row_range)
    if probs is None:
        return rows, (sorted_indices, kept), None
    column = reshape(probs.astype(float32), (element_count(probs.shape), 1))
    if settings[1] is not None:
        column = add_filler_rows(column, fillers * topk)
    row_probs = permute_with_ep(column, sorted_indices, None, row_range)[0]
    return rows, (sorted_indices, kept), reshape(row_probs, (row_probs.shape[0],)).astype(probs.dtype)


def from_rows(rows: Tensor, routed: Routed, probs: Tensor | None, settings: Settings, window: Window = None) -> Tensor:
    """Gives each token the sum of its rows, weighted by `probs`."""
    sorted_indices, kept = routed
    tokens, topk = kept.shape[0], choices_per_token(kept)
    weights = mint.ones((tokens, topk), dtype=float32) if probs is None else probs
    if weights.ndim == 1:
        weights = weights.astype(float32).reshape((tokens, 1))  # a CPU graph cannot reshape bfloat16
    fillers = 0 if settings[1] is None else -(-_row_count(settings) // topk)
    if settings[1] is not None:
        weights = add_filler_rows(weights, fillers)
    if window is None:
        combined = unpermute(rows, sorted_indices, weights)
    else:
        combined = unpermute_with_ep(rows, sorted_indices, weights, topk, window)
    return combined if settings[1] is None else add_filler_rows(combined, -fillers)
