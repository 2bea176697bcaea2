"""Turns a router's choices into sort keys for permute, so that dropping and padding need no kernel of their own.

A slot that is not kept gets the key after the last expert, and so sorts to the end. With a capacity, filler slots
follow the real ones, and as many of them take each expert's key as it has rows to spare.
"""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint

from ...backends.ascend.dynamic import element_count, shaped_like
from ...backends.dispatch import Launch, bind
from ...backends.private_api import index_add
from ...core.call import Call
from ...core.declaration import Dim, Input, Kernel, Operator, Output, Rule, Setting
from ...core.routes import composed
from ...core.settings import integers, positive
from .operators import permute

MAX_ROWS = 2**24 - 2  # what CANN sorts, and far more than a card has memory for


def _window(value: Any) -> tuple[int, ...] | None:
    expected = "None or a pair of ints (start, end) with 0 <= start < end"
    window = None if value is None else integers(value, expected)
    if window is not None and (len(window) != 2 or not 0 <= window[0] < window[1]):
        raise ValueError(expected)
    return window


ROUTING = Input("routing", ("int32", "int64", "bool"), (1, 2))
SETTINGS = (
    Setting("num_experts", positive),
    Setting("capacity", lambda value: None if value is None else positive(value)),
    Setting("local_experts", _window),
)


def local_experts(settings: Any) -> range:
    return range(*(settings["local_experts"] or (settings["num_experts"],)))


def check_settings(label: str, settings: Any) -> None:
    experts = local_experts(settings)
    if experts.stop > settings["num_experts"]:
        raise ValueError(
            f"{label}: local_experts must end by num_experts, got {experts.stop} > {settings['num_experts']}"
        )
    if settings["num_experts"] > MAX_ROWS or len(experts) * (settings["capacity"] or 1) > MAX_ROWS:
        raise ValueError(
            f"{label}: num_experts, and the local experts times capacity, must be at most {MAX_ROWS}, got "
            f"{settings['num_experts']} experts and capacity {settings['capacity']}"
        )


def choice_dims(call: Call, name: str) -> tuple[Dim, ...]:
    return ("tokens", "top-k")[: len(call.shape(name))]


def derive_sizes(call: Call) -> None:
    sizes, capacity = call.sizes, call.settings["capacity"]
    sizes["experts"] = len(local_experts(call.settings))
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
    dims = {"routing": choices, "kept": choices, "keys": ("padded tokens", "top-k"), "counts": ("experts",)}
    return Rule(dims, whole=("tokens", "top-k", "padded tokens", "experts"))


def _composed(call: Call) -> Launch:
    experts, capacity = local_experts(call.settings), call.settings["capacity"]
    first, local, is_map = experts.start, len(experts), call.inputs["routing"].dtype == "bool"
    filler_rows = np.arange(call.sizes.get("fillers", 0) * call.sizes.get("top-k", 0), dtype=np.int32)
    filler_experts = Tensor(np.minimum(filler_rows // (capacity or 1), local))
    filler_places, not_routed = Tensor(filler_rows % (capacity or 1)), Tensor(-1, ms.int32)

    def keys_where(keep: Tensor, ids: Tensor) -> Tensor:
        return keep.astype(ms.int32) * (ids - local) + local

    def run(tensors: Any, settings: Any) -> Any:
        routing = tensors[0]
        slots, topk = element_count(routing.shape), (routing.shape + (1,))[1]
        # No cast of a boolean map, whose gradients a loop would try to add up.
        ids = mint.where(routing, mint.arange(topk, dtype=ms.int32), not_routed) if is_map else routing.astype(ms.int32)
        ids = ids.reshape((slots,)) - first
        keys = keys_where(ids >= 0, mint.clamp(ids, max=local))
        counts = index_add(mint.zeros((local + 1,), dtype=ms.int32), 0, keys, mint.ones_like(keys))
        padded = keys
        if capacity is not None:
            rows = permute((mint.zeros((slots, 1), dtype=ms.float32), keys), (None, False))[1]
            starts = mint.cumsum(counts, 0).astype(ms.int32) - counts
            keys = keys_where(rows - mint.index_select(starts, 0, keys) < capacity, keys)
            counts = mint.clamp(counts, max=capacity)
            fillers = keys_where(filler_places >= mint.index_select(counts, 0, filler_experts), filler_experts)
            padded = mint.cat((keys, fillers))
        return padded.reshape((padded.shape[0] // topk, topk)), counts[:local], shaped_like(keys < local, routing)

    return run


def _no_gradient(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    return (None,)


route = bind(
    Operator(
        "moe_route",
        public_name="MoeDispatcher.route",
        inputs=(ROUTING,),
        settings=SETTINGS,
        outputs=(Output("keys", dtype="int32"), Output("counts", dtype="int32"), Output("kept", dtype="bool")),
        rule=_rule,
        check=derive_sizes,
        kernel=Kernel(
            "moe_route",
            settings={
                "num_experts": "num_experts",
                "capacity": lambda settings: settings["capacity"] or 0,
                "first_expert": lambda settings: local_experts(settings).start,
            },
            checks_contents=True,
        ),
        ascend=composed("CANN has no function for it", _composed, also_when_empty=True),
        backward=_no_gradient,
    )
)
