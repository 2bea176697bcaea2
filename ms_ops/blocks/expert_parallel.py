"""Dispatch and combine across ranks, each of which has its own tokens and an equal run of the experts.

A rank sorts its tokens by expert and sends each run of rows to the experts' rank. What arrives is in order of source,
so it is dispatched once more, with each row's expert as its routing. `combine` retraces those steps.
"""

from __future__ import annotations

import functools

import numpy as np
from mindspore import Tensor, int32, int64, mint, ops

from .. import library
from ..ops.private_primitives import tensor_to_tuple, tuple_to_tensor
from ..ops.shapes import reshape
from .local_dispatch import Settings, from_rows, route, to_rows

# What `combine` needs: `routed` of both dispatches, and the rows sent to and received from each rank.
WayBack = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]
# The rows sent to and received from each rank, the expert of each that arrives, and the row counts of both dispatches.
_Traffic = tuple[Tensor, Tensor, Tensor, int, int]


def group_name(value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise TypeError("None or the name of a communication group")
    return value


@ops.constexpr
def _stages(settings: Settings, group: str) -> tuple[Settings, Settings]:
    """The settings for a rank's own tokens, and those for the rows that arrive."""
    (num_experts, capacity, _, drop, align), (_, ranks) = settings, library.place_in(group)
    if num_experts % ranks:
        raise ValueError(f"MoeDispatcher: {num_experts} experts do not divide among the {ranks} ranks of {group!r}")
    return (num_experts, capacity, None, drop, 1), (
        num_experts // ranks,
        capacity and capacity * ranks,
        None,
        "position",
        align,
    )


@ops.constexpr
def _description(settings: Settings, hidden: int, dtype: object, probs_dtype: object) -> str:
    num_experts, capacity, _, drop, align = settings
    return f"{num_experts=}, {capacity=}, {drop=}, {align=}, rows of {hidden} in {dtype}, probs in {probs_dtype}"


def require_same_settings(tokens: Tensor, probs: Tensor | None, settings: Settings, group: str) -> None:
    description = _description(settings, tokens.shape[1], tokens.dtype, None if probs is None else probs.dtype)
    library.require_agreement("MoeDispatcher", description, group)


def _traffic_on_the_host(counts: Tensor, rank: int, own: int, align: int) -> _Traffic:
    by_target = counts.asnumpy().astype(np.int64).reshape(counts.shape[0], -1, own)
    sent, arriving = by_target[rank].sum(1), by_target[:, rank]
    experts = np.repeat(np.tile(np.arange(own, dtype=np.int32), len(sent)), arriving.ravel())
    aligned = -(-arriving.sum(0) // align) * align
    return Tensor(sent), Tensor(arriving.sum(1)), Tensor(experts), int(sent.sum()), int(aligned.sum())


@ops.constexpr
def _experts_by_source(ranks: int, own: int) -> Tensor:
    return Tensor(np.tile(np.arange(own, dtype=np.int32), ranks))


def _traffic_in_a_graph(counts: Tensor, rank: int, own: int, align: int) -> _Traffic:
    ranks, counts = counts.shape[0], counts.astype(int64)
    sent, arriving = mint.sum(reshape(counts[rank], (ranks, own)), 1), counts[:, rank * own : (rank + 1) * own]
    aligned = mint.sum(arriving, 0)
    if align > 1:
        aligned = mint.div(aligned + (align - 1), align, rounding_mode="floor") * align
    numbers = tensor_to_tuple(mint.cat((sent, mint.sum(arriving, 1), mint.sum(aligned, 0, keepdim=True))))
    to_each, from_each = numbers[:ranks], numbers[ranks:-1]
    repeats = reshape(arriving, (ranks * own,))
    experts = mint.repeat_interleave(_experts_by_source(ranks, own), repeats, 0, output_size=sum(from_each))
    sent, received = tuple_to_tensor(to_each, int64), tuple_to_tensor(from_each, int64)
    return sent, received, ops.stop_gradient(experts), sum(to_each), numbers[-1]


@functools.lru_cache(64)
def _capacity_tensors(ranks: int, own: int, capacity: int) -> tuple[Tensor, Tensor, Tensor]:
    after_experts = np.arange(1, own + 1, dtype=np.int32).reshape(own, 1)
    return Tensor([own * capacity] * ranks, int64), Tensor(np.arange(capacity, dtype=np.int32)), Tensor(after_experts)


@ops.constexpr
def _for_a_capacity(ranks: int, own: int, capacity: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rows for each rank, the places among an expert's rows, and each expert's number plus 1."""
    return _capacity_tensors(ranks, own, capacity)


def _traffic_with_a_capacity(counts: Tensor, rank: int, own: int, capacity: int) -> _Traffic:
    """Spare rows travel too, so that no size depends on a value. They arrive as not routed."""
    ranks = counts.shape[0]
    equal, places, after_experts = _for_a_capacity(ranks, own, capacity)
    is_filled = places < reshape(counts[:, rank * own : (rank + 1) * own], (ranks, own, 1))
    return equal, equal, reshape(is_filled.astype(int32) * after_experts - 1, (ranks * own * capacity,)), 0, 0


def dispatch_across(
    tokens: Tensor, routing: Tensor, probs: Tensor | None, sends_probs: bool, settings: Settings, group: str
) -> tuple[Tensor, Tensor, WayBack, Tensor | None]:
    """Returns this rank's rows, its experts' counts, the way back, and with `sends_probs` the rows' probs."""
    (here, there), rank = _stages(settings, group), library.place_in(group)[0]
    choices, counts = route(routing, probs, here)
    counts, capacity = library.all_gather(counts, group), settings[1]
    if capacity is not None:
        sent, received, experts, leaving, arriving = _traffic_with_a_capacity(counts, rank, there[0], capacity)
    elif library.is_compiling():
        sent, received, experts, leaving, arriving = _traffic_in_a_graph(counts, rank, there[0], there[4])
    else:
        sent, received, experts, leaving, arriving = _traffic_on_the_host(counts, rank, there[0], there[4])
    rows, routed, row_probs = to_rows(tokens, probs if sends_probs else None, choices, leaving, here)
    rows = library.all_to_all(rows, sent, received, group)
    if row_probs is not None:
        row_probs = library.all_to_all(row_probs, sent, received, group)
    choices, tokens_per_expert = route(experts, None, there)
    rows, regrouped, row_probs = to_rows(rows, row_probs, choices, arriving, there)
    return rows, tokens_per_expert, routed + regrouped + (sent, received), row_probs


def combine_across(rows: Tensor, way_back: WayBack, probs: Tensor | None, settings: Settings, group: str) -> Tensor:
    here, there = _stages(settings, group)
    sorted_indices, kept, regrouped_indices, regrouped_kept, sent, received = way_back
    by_source = from_rows(rows, (regrouped_indices, regrouped_kept), None, there)
    return from_rows(library.all_to_all(by_source, received, sent, group), (sorted_indices, kept), probs, here)
