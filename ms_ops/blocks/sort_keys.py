"""Turns a router's choices into sort keys for permute, so that dropping and padding need no kernel of their own.

A slot that is not kept gets the key after the last expert, and so sorts to the end. With a capacity or an alignment,
filler slots follow the real ones, and as many of them take each expert's key as it has rows to spare.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from mindspore import Tensor, bool_, float32, int32, mint, ops

from .. import library
from ..library import FLOATS, Call, Input, Output, Rule, Setting
from ..ops.moe.operators import permute
from ..ops.private_primitives import index_add
from ..ops.shapes import choices_per_token, element_count, reshape, shaped_like, transpose

MAX_ROWS = 2**24 - 2  # what CANN sorts, and far more than a card has memory for
_MAX_EXACT_BINS = 2048  # CANN's histogram finds a value's bin in float32


def _window(value: object) -> tuple[int, ...] | None:
    expected = "None or a pair of ints (start, end) with 0 <= start < end"
    window = None if value is None else library.integers(value, expected)
    if window is not None and (len(window) != 2 or not 0 <= window[0] < window[1]):
        raise ValueError(expected)
    return window


_DROPS = ("position", "probs", "choice")  # as the CPU kernel numbers them
ROUTING = Input(dtypes=["int32", "int64", "bool"], ranks=[1, 2])
WEIGHTS = Input(dtypes=FLOATS, ranks=[1, 2], precise=True)
SETTINGS = {
    "num_experts": Setting(library.positive),
    "capacity": Setting(lambda value: None if value is None else library.positive(value)),
    "local_experts": Setting(_window),
    "drop": Setting(library.one_of(*_DROPS)),
    "align": Setting(library.positive),
}
KEY_OUTPUTS = {"keys": Output(dtype="int32"), "counts": Output(dtype="int32"), "kept": Output(dtype="bool")}


def expert_range(num_experts: int, local_experts: Sequence[int] | None) -> tuple[int, int]:
    start, end = (0, num_experts) if local_experts is None else local_experts
    return start, end


def _experts_of(call: Call) -> range:
    return range(*expert_range(call.settings["num_experts"], call.settings["local_experts"]))


def fillers_per_expert(capacity: int | None, align: int) -> int:
    """The most rows of zeros that an expert can need. With a capacity, that is all the rows that it has."""
    return align - 1 if capacity is None else -(-capacity // align) * align


def check_settings(
    label: str,
    num_experts: int,
    capacity: int | None,
    local_experts: Sequence[int] | None,
    drop: str = "position",
    align: int = 1,
) -> None:
    start, end = expert_range(num_experts, local_experts)
    if end > num_experts:
        raise ValueError(f"{label}: local_experts must end by num_experts, got {end} > {num_experts}")
    if num_experts > MAX_ROWS or (end - start) * fillers_per_expert(capacity, align) > MAX_ROWS:
        raise ValueError(
            f"{label}: num_experts, and the local experts times capacity or align, must be at most {MAX_ROWS}, got "
            f"{num_experts} experts, capacity {capacity} and align {align}"
        )
    if capacity is None and drop != "position":
        raise ValueError(f"{label}: drop={drop!r} needs a capacity, without which no expert is ever full")


def choice_dims(call: Call, name: str) -> tuple[str, ...]:
    return ("tokens", "top-k")[: len(call.shape(name))]


def _check_drop(call: Call) -> None:
    drop = call.settings.get("drop")
    if drop == "probs" and "probs" not in call.inputs:
        call.refuse("drop='probs' needs probs, got None. Call dispatch(tokens, routing, probs).")
    if drop == "choice" and call.inputs["routing"].dtype == "bool":
        call.refuse("drop='choice' needs expert ids as routing, got a boolean map, whose choices have no order")


def derive_sizes(call: Call) -> None:
    """Also for the calls in files of version 1, which have no `drop` and no `align`."""
    _check_drop(call)
    sizes, per_expert = call.sizes, fillers_per_expert(call.settings["capacity"], call.settings.get("align", 1))
    sizes["experts"] = len(_experts_of(call))
    if len(call.shape("routing")) == 1:
        sizes["top-k"] = 1
    topk, experts = sizes.get("top-k"), call.settings["num_experts"]
    if call.inputs["routing"].dtype == "bool" and (len(call.shape("routing")) == 1 or topk not in (None, experts)):
        call.refuse(f"a boolean routing must have shape (tokens, {experts}), got {call.shape('routing')}")
    if topk == 0 or (topk is None and per_expert):
        call.refuse(f"the last axis of routing must be a static size of at least 1, got shape {call.shape('routing')}")
    sizes["filler slots"] = sizes["experts"] * per_expert
    if "tokens" in sizes:
        sizes["padded tokens"] = sizes["tokens"] + (-(-sizes["filler slots"] // topk) if topk else 0)


def keys_rule(call: Call) -> Rule:
    by_choice = dict.fromkeys(("routing", "probs", "kept"), choice_dims(call, "routing"))
    return Rule(by_choice | {"keys": ("padded tokens", "top-k"), "counts": ("experts",)})


@functools.lru_cache(64)
def _filler_tensors(experts: int, per_expert: int, topk: int) -> tuple[Tensor, Tensor]:
    rows = np.arange(-(-experts * per_expert // topk) * topk, dtype=np.int32)
    return Tensor(np.minimum(rows // per_expert, experts)), Tensor(rows % per_expert)


@ops.constexpr
def _fillers(experts: int, per_expert: int, topk: int) -> tuple[Tensor, Tensor]:
    """For each filler slot, its expert and its place among that expert's fillers."""
    return _filler_tensors(experts, per_expert, topk)


@functools.lru_cache(64)
def _column_tensors(num_experts: int, first: int, experts: int) -> tuple[Tensor, Tensor]:
    keys = np.arange(num_experts) - first
    return Tensor(np.where((keys >= 0) & (keys < experts), keys, experts), int32), Tensor([experts], int32)


@ops.constexpr
def _column_keys(num_experts: int, first: int, experts: int) -> tuple[Tensor, Tensor]:
    """The key of each column of a map where it is set, and the key where it is not."""
    return _column_tensors(num_experts, first, experts)


def _keys(routing: Tensor, num_experts: int, first: int, experts: int) -> Tensor:
    if routing.dtype == bool_:  # No cast of a boolean map, whose gradients a loop would try to add up.
        chosen, not_chosen = _column_keys(num_experts, first, experts)
        return mint.where(routing, chosen, not_chosen)
    ids = routing if routing.dtype == int32 else routing.astype(int32)
    # Both ends, -1 and `experts`, become the key after the last expert.
    return mint.remainder(mint.clamp(ids - first if first else ids, -1, experts), experts + 1)


def _keys_where(keep: Tensor, ids: Tensor, experts: int) -> Tensor:
    return keep.astype(int32) * (ids - experts) + experts


def _queue(routing: Tensor, probs: Tensor | None, slots: int) -> Tensor:
    """The slots in the order in which they claim a row: by weight if there are `probs`, and else by choice."""
    if probs is not None:
        return mint.sort(reshape(probs.astype(float32), (slots,)), descending=True, stable=True)[1]
    by_token = reshape(mint.arange(slots, dtype=int32), (routing.shape[0], choices_per_token(routing)))
    return transpose(by_token, (1, 0)).reshape((slots,))


def _places(keys: Tensor, counts: Tensor) -> Tensor:
    """How many earlier slots have each slot's key."""
    _, rows = permute(mint.zeros((keys.shape[0], 1), dtype=float32), keys)
    return rows - mint.index_select(mint.cumsum(counts, 0).astype(int32) - counts, 0, keys)


@library.operator(
    "ms_ops::moe_sort_keys",
    keys_rule,
    inputs={"routing": ROUTING, "probs": WEIGHTS},
    outputs=KEY_OUTPUTS,
    settings=SETTINGS,
    check=derive_sizes,
    label="MoeDispatcher.route",
)
def _sort_keys(
    routing: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    local_experts: Sequence[int] | None,
    drop: str,
    align: int,
) -> tuple[Tensor, Tensor, Tensor]:
    first, end = expert_range(num_experts, local_experts)
    experts, per_expert = end - first, fillers_per_expert(capacity, align)
    keys = _keys(routing, num_experts, first, experts)
    if per_expert == 0 and 1 < experts <= _MAX_EXACT_BINS:
        counts = mint.histc(keys, experts, 0, experts - 1)
        counts = ops.stop_gradient(counts) if library.is_compiling() else counts  # A loop would ask for its bprop.
        table = keys if routing.ndim == 2 else reshape(keys, (routing.shape[0], 1))
        return table, counts, mint.lt(keys, experts)

    slots, topk = element_count(routing.shape), choices_per_token(routing)
    keys = reshape(keys, (slots,))
    counts = index_add(mint.zeros((experts + 1,), dtype=int32), 0, keys, mint.ones_like(keys))
    if capacity is not None:
        if drop == "position":
            places = _places(keys, counts)
        else:
            queue = _queue(routing, probs if drop == "probs" else None, slots)
            places = index_add(mint.zeros_like(keys), 0, queue, _places(mint.index_select(keys, 0, queue), counts))
        keys, counts = _keys_where(places < capacity, keys, experts), mint.clamp(counts, max=capacity)
    aligned = counts if align == 1 else counts + mint.remainder(mint.neg(counts), align)
    padded = keys
    if per_expert:
        owners, places = _fillers(experts, per_expert, topk)
        if capacity is None:
            is_needed = places < mint.index_select(aligned - counts, 0, owners)
        else:
            is_needed = places >= mint.index_select(counts, 0, owners)
        padded = mint.cat((keys, _keys_where(is_needed, owners, experts)))
    return reshape(padded, (padded.shape[0] // topk, topk)), aligned[:experts], shaped_like(keys < experts, routing)


_sort_keys.cpu_kernel(
    None,
    "moe_sort_keys",
    fixed={
        "capacity": lambda call: call.settings["capacity"] or 0,
        "first_expert": lambda call: _experts_of(call).start,
        "drop": lambda call: _DROPS.index(call.settings["drop"]),
    },
    omits=["capacity", "local_experts", "drop"],
    checks_contents=True,
)
sort_keys = _sort_keys.local()
