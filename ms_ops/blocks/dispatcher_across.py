"""The two Cells of a `MoeDispatcher` that has an `ep_group`."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor

from .. import library
from ..library import Call, Input, Output, Rule, Setting
from ..ops.moe.operators import MATRIX, SORTED, TOKENS
from .expert_parallel import WayBack, combine_across, dispatch_across, group_name, require_same_settings
from .first_call import FirstCall
from .sort_keys import ROUTING, SETTINGS, WEIGHTS, choice_dims

_KEPT, _COUNTS = Input(dtypes=["bool"], ranks=[1, 2]), Input(dtypes=["int64"], ranks=[1])
_SETTINGS = {name: SETTINGS[name] for name in ("num_experts", "capacity", "drop", "align")}
_SETTINGS["ep_group"] = Setting(group_name)


def _rule(call: Call) -> Rule:
    return Rule(
        dict.fromkeys(("tokens", "combined"), ("tokens", "hidden"))
        | dict.fromkeys(
            ("routing", "kept", "probs"), choice_dims(call, "routing" if "routing" in call.inputs else "kept")
        )
        | dict.fromkeys(("sent", "received"), ("ranks",))
        | {"rows": ("rows", "hidden"), "row_probs": ("rows",), "tokens_per_expert": ("own experts",)}
        | {"sorted_indices": ("slots",), "regrouped_indices": ("regrouped slots",), "regrouped_kept": ("arrivals",)},
        group="ep_group",
    )


@library.operator(
    "ms_ops::MoeDispatcher.dispatch_across",
    _rule,
    inputs={"tokens": TOKENS, "routing": ROUTING, "probs": WEIGHTS},
    outputs={
        "rows": Output(like="tokens"),
        "tokens_per_expert": Output(dtype="int32"),
        "sorted_indices": Output(dtype="int32"),
        "kept": Output(dtype="bool"),
        "regrouped_indices": Output(dtype="int32"),
        "regrouped_kept": Output(dtype="bool"),
        "sent": Output(dtype="int64"),
        "received": Output(dtype="int64"),
        "row_probs": Output(like="probs", needs="probs"),
    },
    settings=_SETTINGS,
    label="MoeDispatcher.dispatch",
    static_ranks=True,
)
def _dispatch(
    tokens: Tensor,
    routing: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    drop: str,
    align: int,
    ep_group: str,
    compares_ranks: bool,
) -> tuple[Tensor | None, ...]:
    settings = (num_experts, capacity, None, drop, align)
    if compares_ranks:
        require_same_settings(tokens, probs, settings, ep_group)
    rows, counts, way_back, row_probs = dispatch_across(tokens, routing, probs, True, settings, ep_group)
    return (rows, counts) + way_back + (row_probs,)


@library.operator(
    "ms_ops::MoeDispatcher.combine_across",
    _rule,
    inputs={
        "rows": MATRIX,
        "sorted_indices": SORTED,
        "kept": _KEPT,
        "regrouped_indices": SORTED,
        "regrouped_kept": _KEPT,
        "sent": _COUNTS,
        "received": _COUNTS,
        "probs": WEIGHTS,
    },
    outputs={"combined": Output(like="rows")},
    settings=_SETTINGS,
    label="MoeDispatcher.combine",
    static_ranks=True,
)
def _combine(
    rows: Tensor,
    sorted_indices: Tensor,
    kept: Tensor,
    regrouped_indices: Tensor,
    regrouped_kept: Tensor,
    sent: Tensor,
    received: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    drop: str,
    align: int,
    ep_group: str,
) -> Tensor:
    way_back = (sorted_indices, kept, regrouped_indices, regrouped_kept, sent, received)
    return combine_across(rows, way_back, probs, (num_experts, capacity, None, drop, align), ep_group)


class DispatchAcross(_dispatch.cell("DispatchAcross", per_call=["compares_ranks"])):  # type: ignore[misc]
    def __init__(self, num_experts: int, capacity: int | None, drop: str, align: int, ep_group: str) -> None:
        super().__init__(num_experts, capacity, drop, align, ep_group)
        self._first_call = FirstCall()

    def construct(self, tokens: Tensor, routing: Tensor, probs: Tensor | None = None) -> tuple[object, ...]:
        if library.is_compiling():
            results = super().construct(tokens, routing, probs, True)
        else:
            results = self._first_call.run(super().construct, tokens, routing, probs)
        return (results[0], results[1], results[2:8]) + (() if probs is None else (results[8],))


def _checked(routed: Sequence[Tensor]) -> WayBack:
    if not isinstance(routed, (tuple, list)) or len(routed) != 6:
        raise TypeError("MoeDispatcher.combine: routed must be the third result of dispatch")
    return routed[0], routed[1], routed[2], routed[3], routed[4], routed[5]


class CombineAcross(_combine.cell("CombineAcross")):  # type: ignore[misc]
    def construct(self, rows: Tensor, routed: WayBack, probs: Tensor | None = None) -> Tensor:
        return super().construct(rows, *_checked(routed), probs)
