"""Turns a router's choices into sort keys for permute, so that dropping and padding need no kernel of their own.

A slot that is not kept gets the key after the last expert, and so sorts to the end. With a capacity, filler slots
follow the real ones, and as many of them take each expert's key as it has rows to spare.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from mindspore import Tensor, bool_, float32, int32, mint, ops

from .. import library
from ..library import Call, Input, Output, Rule, Setting
from ..ops.moe.operators import permute
from ..ops.private_primitives import index_add
from ..ops.shapes import choices_per_token, element_count, reshape, shaped_like

MAX_ROWS = 2**24 - 2  # what CANN sorts, and far more than a card has memory for
_MAX_EXACT_BINS = 2048  # CANN's histogram finds a value's bin in float32


def _window(value: object) -> tuple[int, ...] | None:
    expected = "None or a pair of ints (start, end) with 0 <= start < end"
    window = None if value is None else library.integers(value, expected)
    if window is not None and (len(window) != 2 or not 0 <= window[0] < window[1]):
        raise ValueError(expected)
    return window


ROUTING = Input(dtypes=["int32", "int64", "bool"], ranks=[1, 2])
SETTINGS = {
    "num_experts": Setting(library.positive),
    "capacity": Setting(lambda value: None if value is None else library.positive(value)),
    "local_experts": Setting(_window),
}


def expert_range(num_experts: int, local_experts: Sequence[int] | None) -> tuple[int, int]:
    start, end = (0, num_experts) if local_experts is None else local_experts
    return start, end


def _experts_of(call: Call) -> range:
    return range(*expert_range(call.settings["num_experts"], call.settings["local_experts"]))


def check_settings(label: str, num_experts: int, capacity: int | None, local_experts: Sequence[int] | None) -> None:
    start, end = expert_range(num_experts, local_experts)
    if end > num_experts:
        raise ValueError(f"{label}: local_experts must end by num_experts, got {end} > {num_experts}")
    if num_experts > MAX_ROWS or (end - start) * (capacity or 1) > MAX_ROWS:
        raise ValueError(
            f"{label}: num_experts, and the local experts times capacity, must be at most {MAX_ROWS}, got "
            f"{num_experts} experts and capacity {capacity}"
        )


def choice_dims(call: Call, name: str) -> tuple[str, ...]:
    return ("tokens", "top-k")[: len(call.shape(name))]


def derive_sizes(call: Call) -> None:
    sizes, capacity = call.sizes, call.settings["capacity"]
    sizes["experts"] = len(_experts_of(call))
    if len(call.shape("routing")) == 1:
        sizes["top-k"] = 1
    topk, experts = sizes.get("top-k"), call.settings["num_experts"]
    if call.inputs["routing"].dtype == "bool" and (len(call.shape("routing")) == 1 or topk not in (None, experts)):
        call.refuse(f"a boolean routing must have shape (tokens, {experts}), got {call.shape('routing')}")
    if topk == 0 or (topk is None and capacity):
        call.refuse(f"the last axis of routing must be a static size of at least 1, got shape {call.shape('routing')}")
    if topk:
        sizes["fillers"] = -(-sizes["experts"] * (capacity or 0) // topk)
    if "tokens" in sizes:
        sizes["padded tokens"] = sizes["tokens"] + sizes.get("fillers", 0)


def _rule(call: Call) -> Rule:
    choices = choice_dims(call, "routing")
    return Rule({"routing": choices, "kept": choices, "keys": ("padded tokens", "top-k"), "counts": ("experts",)})


@functools.lru_cache(64)
def _filler_tensors(experts: int, capacity: int, topk: int) -> tuple[Tensor, Tensor]:
    rows = np.arange(-(-experts * capacity // topk) * topk, dtype=np.int32)
    return Tensor(np.minimum(rows // capacity, experts)), Tensor(rows % capacity)


@ops.constexpr
def _fillers(experts: int, capacity: int, topk: int) -> tuple[Tensor, Tensor]:
    """For each filler slot, its expert and its place among that expert's rows."""
    return _filler_tensors(experts, capacity, topk)


def _keys_where(keep: Tensor, ids: Tensor, experts: int) -> Tensor:
    return keep.astype(int32) * (ids - experts) + experts


_NOT_ROUTED = Tensor(-1, int32)


@library.operator(
    "ms_ops::moe_route",
    _rule,
    inputs={"routing": ROUTING},
    outputs={"keys": Output(dtype="int32"), "counts": Output(dtype="int32"), "kept": Output(dtype="bool")},
    settings=SETTINGS,
    check=derive_sizes,
    label="MoeDispatcher.route",
)
def _sort_keys(
    routing: Tensor, num_experts: int, capacity: int | None, local_experts: Sequence[int] | None
) -> tuple[Tensor, Tensor, Tensor]:
    first, end = expert_range(num_experts, local_experts)
    experts, slots, topk = end - first, element_count(routing.shape), choices_per_token(routing)
    if routing.dtype == bool_:  # No cast of a boolean map, whose gradients a loop would try to add up.
        ids = mint.where(routing, mint.arange(topk, dtype=int32), _NOT_ROUTED)
    else:
        ids = routing.astype(int32)
    ids = reshape(ids, (slots,))
    # Both ends, -1 and `experts`, become the key after the last expert.
    keys = mint.remainder(mint.clamp(ids - first if first else ids, -1, experts), experts + 1)
    if capacity is None and 1 < experts <= _MAX_EXACT_BINS:
        counts = mint.histc(keys, experts, 0, experts - 1)
        counts = ops.stop_gradient(counts) if library.is_compiling() else counts  # A loop would ask for its bprop.
        return reshape(keys, (slots // topk, topk)), counts, shaped_like(keys < experts, routing)
    counts = index_add(mint.zeros((experts + 1,), dtype=int32), 0, keys, mint.ones_like(keys))
    padded = keys
    if capacity is not None:
        _, rows = permute(mint.zeros((slots, 1), dtype=float32), keys)
        starts = mint.cumsum(counts, 0).astype(int32) - counts
        keys = _keys_where(rows - mint.index_select(starts, 0, keys) < capacity, keys, experts)
        counts = mint.clamp(counts, max=capacity)
        filler_experts, places = _fillers(experts, capacity, topk)
        fillers = _keys_where(places >= mint.index_select(counts, 0, filler_experts), filler_experts, experts)
        padded = mint.cat((keys, fillers))
    return reshape(padded, (padded.shape[0] // topk, topk)), counts[:experts], shaped_like(keys < experts, routing)


_sort_keys.cpu_kernel(
    None,
    "moe_route",
    fixed={
        "capacity": lambda call: call.settings["capacity"] or 0,
        "first_expert": lambda call: _experts_of(call).start,
    },
    omits=["capacity", "local_experts"],
    checks_contents=True,
)
sort_keys = _sort_keys.local()
