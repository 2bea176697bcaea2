"""`MoeDispatcher`: permute and unpermute as an MoE layer calls them."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor, bool_, int32, mint, nn

from .. import library
from ..library import Call, Input, Output, Rule
from ..ops.moe.operators import MATRIX, SORTED, TOKENS
from ..ops.moe.with_map import equal_choices, permute_with_map, takes_probs
from ..ops.private_primitives import tensor_to_tuple
from ..ops.shapes import has_bytes
from .dispatcher_across import CombineAcross, DispatchAcross
from .local_dispatch import Routed, Settings, Window, from_rows, route, to_rows
from .sort_keys import ROUTING, SETTINGS, WEIGHTS, check_settings, choice_dims, derive_sizes

_Results = tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]
Dispatched = tuple[Tensor, Tensor, Routed] | tuple[Tensor, Tensor, Routed, Tensor]

DISPATCH_OUTPUTS = {
    "rows": Output(like="tokens"),
    "tokens_per_expert": Output(dtype="int32"),
    "sorted_indices": Output(dtype="int32"),
    "kept": Output(dtype="bool"),
}
COMBINE_INPUTS = {
    "rows": MATRIX,
    "sorted_indices": SORTED,
    "kept": Input(dtypes=["bool"], ranks=[1, 2]),
    "probs": WEIGHTS,
}


def rule(call: Call) -> Rule:
    choices = choice_dims(call, "routing" if "routing" in call.inputs else "kept")
    # Probs that are only moved along do not depend on the hidden axis, so a sum over its parts would count them twice.
    moves_probs = "routing" in call.inputs and "probs" in call.inputs
    return Rule(
        dict.fromkeys(("tokens", "combined"), ("tokens", "hidden"))
        | dict.fromkeys(("routing", "kept", "probs"), choices)
        | {"rows": ("rows", "hidden"), "row_probs": ("rows",)}
        | {"tokens_per_expert": ("experts",), "sorted_indices": ("slots",)},
        independent=[] if moves_probs else ["hidden"],
        summed=("rows",) if "rows" in call.inputs else (),
        windowed="rows",
        per_rank=("tokens", "slots", "experts"),
        numbering="sorted_indices",
    )


def check_dispatch(call: Call) -> None:
    derive_sizes(call)
    sizes = call.sizes
    if call.settings["capacity"]:
        sizes["rows"] = sizes["filler slots"]
    has_a_slot_per_column = not (call.settings.get("may_compact") and call.inputs["routing"].dtype == "bool")
    if "padded tokens" in sizes and "top-k" in sizes and has_a_slot_per_column:
        sizes["slots"] = sizes["padded tokens"] * sizes["top-k"]


def _total(counts: Tensor) -> int:
    if library.is_compiling():
        return tensor_to_tuple(mint.sum(counts, 0, keepdim=True))[0]
    return sum(counts.asnumpy().tolist())


def _dispatch_a_map(tokens: Tensor, routing: Tensor, probs: Tensor | None, settings: Settings) -> _Results:
    """Eagerly on Ascend. The one wait tells both the number of rows and whether CANN's operator for maps will do."""
    per_token = mint.sum(routing, 1, dtype=int32).asnumpy()
    topk = equal_choices(per_token, settings[0])
    if topk and not has_bytes(tokens) and takes_probs(tokens, probs):
        rows, row_probs, sorted_indices = permute_with_map(tokens, routing, probs, topk)
        # A copy, because the caller may write the next routing into its map before `combine` runs.
        return rows, mint.sum(routing, 0, dtype=int32), sorted_indices, mint.clone(routing), row_probs
    choices, counts = route(routing, probs, settings)
    rows, routed, row_probs = to_rows(tokens, probs, choices, int(per_token.sum()), settings)
    return rows, counts, routed[0], routed[1], row_probs


@library.operator(
    "ms_ops::moe_dispatch",
    rule,
    inputs={"tokens": TOKENS, "routing": ROUTING, "probs": WEIGHTS},
    outputs=DISPATCH_OUTPUTS | {"row_probs": Output(like="probs", needs="probs")},
    settings=SETTINGS,
    check=check_dispatch,
    label="MoeDispatcher.dispatch",
    static_ranks=True,
)
def _dispatch(
    tokens: Tensor,
    routing: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    local_experts: Window,
    drop: str,
    align: int,
    may_compact: bool,
) -> _Results:
    """With `may_compact`, a map's `sorted_indices` may have an entry per choice, and not one per column."""
    settings = (num_experts, capacity, local_experts, drop, align)
    if may_compact and routing.dtype == bool_ and not library.is_compiling():  # noqa: SIM102
        if capacity is None and local_experts is None and align == 1 and library.device() == "Ascend":
            return _dispatch_a_map(tokens, routing, probs, settings)
    choices, counts = route(routing, probs, settings)
    rows, routed, row_probs = to_rows(tokens, probs, choices, _total(counts) if capacity is None else 0, settings)
    return rows, counts, routed[0], routed[1], row_probs


@_dispatch.on_window
def _dispatch_on_window(
    tokens: Tensor,
    routing: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    local_experts: Window,
    drop: str,
    align: int,
    window: Window,
) -> _Results:
    settings = (num_experts, capacity, local_experts, drop, align)
    choices, counts = route(routing, probs, settings)
    rows, routed, row_probs = to_rows(tokens, probs, choices, 0, settings, window)
    return rows, counts, routed[0], routed[1], row_probs


@library.operator(
    "ms_ops::moe_combine",
    rule,
    inputs=COMBINE_INPUTS,
    outputs={"combined": Output()},
    settings=SETTINGS,
    label="MoeDispatcher.combine",
    static_ranks=True,
)
def _combine(
    rows: Tensor,
    sorted_indices: Tensor,
    kept: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    local_experts: Window,
    drop: str,
    align: int,
) -> Tensor:
    return from_rows(rows, (sorted_indices, kept), probs, (num_experts, capacity, local_experts, drop, align))


@_combine.on_window
def _combine_on_window(
    rows: Tensor,
    sorted_indices: Tensor,
    kept: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    local_experts: Window,
    drop: str,
    align: int,
    window: Window,
) -> Tensor:
    return from_rows(rows, (sorted_indices, kept), probs, (num_experts, capacity, local_experts, drop, align), window)


def _with_later_settings(cell: library.OperatorCell) -> None:
    """A pickle of version 1 has three settings."""
    if len(cell._settings) == 3:
        cell._settings = (*cell._settings, "position", 1)


def _as_returned(results: _Results) -> Dispatched:
    rows, counts, sorted_indices, kept, row_probs = results
    if row_probs is None:
        return rows, counts, (sorted_indices, kept)
    return rows, counts, (sorted_indices, kept), row_probs


class _Dispatch(_dispatch.cell("_Dispatch", per_rank=True, per_call=["may_compact"])):  # type: ignore[misc]
    def construct(self, tokens: Tensor, routing: Tensor, probs: Tensor | None = None) -> Dispatched:
        return _as_returned(super().construct(tokens, routing, probs, not library.is_compiling()))

    def on_shards(self, tokens: Tensor, routing: Tensor, probs: Tensor | None = None) -> Dispatched:
        return _as_returned(super().on_shards(tokens, routing, probs, False))

    def __setstate__(self, state: object) -> None:
        super().__setstate__(state)
        _with_later_settings(self)


def _checked(routed: object) -> Routed:
    if not isinstance(routed, (tuple, list)) or len(routed) != 2:
        raise TypeError("MoeDispatcher.combine: routed must be the third result of dispatch")
    return routed[0], routed[1]


class _Combine(_combine.cell("_Combine", per_rank=True)):  # type: ignore[misc]
    def construct(self, rows: Tensor, routed: Routed, probs: Tensor | None = None) -> Tensor:
        sorted_indices, kept = _checked(routed)
        return super().construct(rows, sorted_indices, kept, probs)

    def on_shards(self, rows: Tensor, routed: Routed, probs: Tensor | None = None) -> Tensor:
        return super().on_shards(rows, *_checked(routed), probs)

    def __setstate__(self, state: object) -> None:
        super().__setstate__(state)
        _with_later_settings(self)


@library.indivisible_cell
class MoeDispatcher(nn.Cell):
    """Sends tokens to their experts and brings the results back.

    `rows, tokens_per_expert, routed = dispatch(tokens, routing)` groups the (T, H) tokens by expert, in token order.
    `routing` holds expert ids with shape (T, K) or (T,), where -1 means "not routed", or is a boolean map with shape
    (T, num_experts). `routed` is the pair `(sorted_indices, kept)`; `kept` marks the choices that got a row.
    `dispatch(tokens, routing, probs)` has a fourth result, `row_probs`: each row's weight, in the dtype of `probs`.

    `combine(rows, routed, probs=None)` gives each token the sum of its rows, weighted by `probs`, which has the shape
    of `routing`. A token without rows gets zeros.

    Args:
        num_experts: How many experts there are on all ranks together.
        capacity: Without it there is a row per routed choice, so the host has to wait for their number. With it, every
            local expert has exactly this many rows: tokens beyond them are dropped, and spare rows are zeros.
        local_experts: `(start, end)`, the experts on this rank. Choices of others count as not routed, so `combine`
            gives this rank's share of the sum.
        per_rank: Lets `shard` split the tokens, with each rank routing its own.
        ep_group: The name of a communication group. Each of its ranks brings its own tokens, and holds an equal run of
            the experts. `dispatch` then exchanges rows all-to-all, and returns those of this rank's experts, by expert
            and then by source. A capacity counts each source's tokens, and `routed` has further items.
        drop: Who loses when an expert is full: "position" (later tokens), "probs" (the lowest weights, which `dispatch`
            must be given) or "choice" (all first choices queue before any second).
        align: Pads each expert's rows with zeros to a multiple of this. `tokens_per_expert` counts the padding too.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a setting or shape does not fit, or the ranks of `ep_group` disagree.
        RuntimeError: On CPU, if an expert id is below -1 or not below `num_experts`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> dispatcher, tokens = ms_ops.nn.MoeDispatcher(2), ms.Tensor([[1], [2], [3]], ms.float32)
        >>> rows, counts, routed = dispatcher.dispatch(tokens, ms.Tensor([1, -1, 0]))
        >>> rows.asnumpy().tolist(), counts.asnumpy().tolist(), dispatcher.combine(rows, routed).asnumpy().tolist()
        ([[3.0], [1.0]], [1, 1], [[1.0], [0.0], [3.0]])
    """

    def __init__(
        self,
        num_experts: int,
        capacity: int | None = None,
        local_experts: Sequence[int] | None = None,
        per_rank: bool = False,
        *,
        ep_group: str | None = None,
        drop: str = "position",
        align: int = 1,
    ) -> None:
        super().__init__()
        if ep_group is None:
            self.dispatch = _Dispatch(num_experts, capacity, local_experts, drop, align, per_rank=per_rank)
            self.combine = _Combine(num_experts, capacity, local_experts, drop, align, per_rank=per_rank)
        elif local_experts is not None or per_rank is not False:
            raise ValueError(
                "MoeDispatcher: with ep_group each rank has its own tokens and an equal run of the experts, so "
                f"local_experts and per_rank must be left out, got {local_experts} and {per_rank}"
            )
        else:
            self.dispatch = DispatchAcross(num_experts, capacity, drop, align, ep_group)
            self.combine = CombineAcross(num_experts, capacity, drop, align, ep_group)
        check_settings("MoeDispatcher", num_experts, capacity, local_experts, drop, align)

    def construct(self, tokens: Tensor, routing: Tensor, probs: Tensor | None = None) -> Dispatched:
        return self.dispatch(tokens, routing, probs)

    def shard(
        self, in_strategy: Sequence[object] | None, out_strategy: Sequence[object] | None = None
    ) -> MoeDispatcher:
        """Splits `(tokens, routing)` and `(rows,)` as for `MoeTokenPermute`. `combine` gets the mirror image.

        Splitting the rows is expert parallelism, and needs a capacity. Eagerly, use `dispatch.on_shards` and
        `combine.on_shards`.
        """
        if isinstance(self.dispatch, DispatchAcross):
            raise ValueError("MoeDispatcher: one with an ep_group cannot be sharded. Call shard() on an nn.MoeExperts.")
        self.dispatch.shard(in_strategy, out_strategy)
        tokens, routing = (*(in_strategy or ()), None, None)[:2]
        self.combine.shard((next(iter(out_strategy or ()), None), None, routing), (tokens,))
        return self
