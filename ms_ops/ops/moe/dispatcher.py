"""`MoeDispatcher`: permute and unpermute as an MoE layer calls them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor, mint, nn

from ...backends.dispatch import Launch
from ...backends.private_api import is_compiling, tensor_to_tuple
from ...backends.private_capture import indivisible_cell
from ...core.call import Call
from ...core.declaration import FLOATS, Input, Output, Rule, composite
from ...parallel.graph import distributed
from ...parallel.sharded_cell import ShardedCell
from ..filler_rows import add_filler_rows
from .operators import permute as permute_first_rows
from .operators import permute_with_ep, unpermute, unpermute_with_ep
from .route import ROUTING, SETTINGS, check_settings, choice_dims, derive_sizes, route

Routed = tuple[Tensor, Tensor]


def _rule(call: Call) -> Rule:
    choices = choice_dims(call, "routing" if "routing" in call.inputs else "kept")
    return Rule(
        dict.fromkeys(("tokens", "combined"), ("tokens", "hidden"))
        | dict.fromkeys(("routing", "kept", "probs"), choices)
        | {"rows": ("rows", "hidden"), "tokens_per_expert": ("experts",), "sorted_indices": ("slots",)},
        whole=("tokens", "top-k", "slots", "experts"),
        summed=("rows",) if "rows" in call.inputs else (),
        windowed="rows",
        per_rank=("tokens", "slots", "experts"),
        numbering="sorted_indices",
    )


def _check_dispatch(call: Call) -> None:
    derive_sizes(call)
    sizes = call.sizes
    if call.settings["capacity"]:
        sizes["rows"] = sizes["experts"] * call.settings["capacity"]
    if "padded tokens" in sizes and "top-k" in sizes:
        sizes["slots"] = sizes["padded tokens"] * sizes["top-k"]


def _filler_count(settings: Any, choices: Tensor) -> int:
    """How many tokens of zeros it takes to fill every row."""
    num_experts, capacity, window = settings
    experts = num_experts if window is None else window[1] - window[0]
    return -(-experts * capacity // (choices.shape + (1,))[1])


def _dispatch(tensors: Any, settings: Any, window: tuple[int, int] | None) -> tuple[Tensor, ...]:
    tokens, routing = tensors
    keys, counts, kept = route((routing,), settings)
    if settings[1] is None:
        total = mint.sum(counts, 0, keepdim=True)
        window = (0, tensor_to_tuple(total)[0] if is_compiling() else total.item())
        rows, sorted_indices, _ = permute_with_ep((tokens, keys, None), (window, False))
        return rows, counts, sorted_indices, kept
    padded = add_filler_rows((tokens,), (_filler_count(settings, routing),))
    if window is None:
        rows, sorted_indices = permute_first_rows((padded, keys), (counts.shape[0] * settings[1], False))
    else:
        rows, sorted_indices, _ = permute_with_ep((padded, keys, None), (window, False))
    return rows, counts, sorted_indices, kept


def _combine(tensors: Any, settings: Any, window: tuple[int, int] | None) -> Tensor:
    rows, sorted_indices, kept, probs = tensors
    tokens, topk = (kept.shape + (1,))[:2]
    weights = mint.ones((tokens, topk), dtype=ms.float32) if probs is None else probs
    if weights.ndim == 1:
        weights = weights.astype(ms.float32).reshape((tokens, 1))  # a CPU graph cannot reshape bfloat16
    if settings[1] is not None:
        weights = add_filler_rows((weights,), (_filler_count(settings, kept),))
    if window is None:
        combined = unpermute((rows, sorted_indices, weights), (False, None))
    else:
        combined = unpermute_with_ep((rows, sorted_indices, weights), (topk, window, False))
    return combined if settings[1] is None else add_filler_rows((combined,), (-_filler_count(settings, kept),))


def _whole(step: Any) -> Any:
    def build(call: Call) -> Launch:
        settings = tuple(call.settings.values())

        def run(tensors: Any, given: Any) -> Any:
            return step(tensors, settings, None)

        return run

    return build


DISPATCH = composite(
    "MoeDispatcher.dispatch",
    inputs=(Input("tokens", FLOATS, (2,)), ROUTING),
    settings=SETTINGS,
    outputs=(
        Output("rows", like="tokens"),
        Output("tokens_per_expert", dtype="int32"),
        Output("sorted_indices", dtype="int32"),
        Output("kept", dtype="bool"),
    ),
    rule=_rule,
    check=_check_dispatch,
    composition=_whole(_dispatch),
    on_window=_dispatch,
)
COMBINE = composite(
    "MoeDispatcher.combine",
    inputs=(
        Input("rows", FLOATS, (2,)),
        Input("sorted_indices", ("int32",), (1,)),
        Input("kept", ("bool",), ROUTING.ranks),
        Input("probs", FLOATS, ROUTING.ranks, optional=True, precise=True),
    ),
    settings=SETTINGS,
    outputs=(Output("combined", like="rows"),),
    rule=_rule,
    composition=_whole(_combine),
    on_window=_combine,
)
_distributed_dispatch, _distributed_combine = distributed(DISPATCH), distributed(COMBINE)


class _Dispatch(ShardedCell):
    def construct(self, tokens: Tensor, routing: Tensor) -> tuple[Tensor, Tensor, Routed]:
        rows, counts, sorted_indices, kept = _distributed_dispatch((tokens, routing), self._arguments)
        return rows, counts, (sorted_indices, kept)

    def on_shards(self, tokens: Tensor, routing: Tensor) -> tuple[Tensor, Tensor, Routed]:  # type: ignore[override]
        rows, counts, sorted_indices, kept = super().on_shards(tokens, routing)
        return rows, counts, (sorted_indices, kept)


def _checked(routed: Any) -> Routed:
    if not isinstance(routed, (tuple, list)) or len(routed) != 2:
        raise TypeError("MoeDispatcher.combine: routed must be the third result of dispatch")
    return routed[0], routed[1]


class _Combine(ShardedCell):
    def construct(self, rows: Tensor, routed: Routed, probs: Tensor | None = None) -> Tensor:
        return _distributed_combine((rows,) + _checked(routed) + (probs,), self._arguments)

    def on_shards(self, rows: Tensor, routed: Routed, probs: Tensor | None = None) -> Tensor:  # type: ignore[override]
        return super().on_shards(rows, *_checked(routed), probs)


@indivisible_cell
class MoeDispatcher(nn.Cell):
    """Sends tokens to their experts and brings the results back.

    `rows, tokens_per_expert, routed = dispatch(tokens, routing)` groups the (T, H) tokens by expert, in token order.
    `routing` holds expert ids with shape (T, K) or (T,), where -1 means "not routed", or is a boolean map with shape
    (T, num_experts). `routed` is the pair `(sorted_indices, kept)`; `kept` marks the choices that got a row.

    `combine(rows, routed, probs=None)` gives each token the sum of its rows, weighted by `probs`, which has the shape
    of `routing`. A token without rows gets zeros.

    Args:
        num_experts: How many experts there are on all ranks together.
        capacity: Without it there is a row per routed choice, so the host has to wait for their number. With it, every
            local expert has exactly this many rows: later tokens are dropped, and spare rows are zeros.
        local_experts: `(start, end)`, the experts on this rank. Choices of others count as not routed, so `combine`
            gives this rank's share of the sum.
        per_rank: Lets `shard` split the tokens, with each rank routing its own.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a setting or shape does not fit.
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
        *,
        local_experts: Sequence[int] | None = None,
        per_rank: bool = False,
    ) -> None:
        super().__init__()
        self.dispatch = _Dispatch(DISPATCH, num_experts, capacity, local_experts, per_rank=per_rank)
        self.combine = _Combine(COMBINE, num_experts, capacity, local_experts, per_rank=per_rank)
        check_settings(
            "MoeDispatcher", dict(zip([each.name for each in SETTINGS], self.dispatch._settings, strict=True))
        )

    def construct(self, tokens: Tensor, routing: Tensor) -> tuple[Tensor, Tensor, Routed]:
        return self.dispatch(tokens, routing)

    def shard(self, in_strategy: Sequence[Any] | None, out_strategy: Sequence[Any] | None = None) -> MoeDispatcher:
        """Splits `(tokens, routing)` and `(rows,)` as for `MoeTokenPermute`. `combine` gets the mirror image.

        Splitting the rows is expert parallelism, and needs a capacity. Eagerly, use `dispatch.on_shards` and
        `combine.on_shards`.
        """
        self.dispatch.shard(in_strategy, out_strategy)
        tokens, routing = (*(in_strategy or ()), None, None)[:2]
        self.combine.shard((next(iter(out_strategy or ()), None), None, routing), (tokens,))
        return self
