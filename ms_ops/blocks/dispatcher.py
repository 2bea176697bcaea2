"""`MoeDispatcher`: permute and unpermute as an MoE layer calls them."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor, float32, mint, nn

from .. import library
from ..library import FLOATS, Call, Input, Output, Rule
from ..ops.moe.operators import MATRIX, SORTED, permute, unpermute
from ..ops.moe.with_ep import permute_with_ep, unpermute_with_ep
from ..ops.private_primitives import tensor_to_tuple
from ..ops.shapes import choices_per_token
from .filler_rows import add_filler_rows
from .sort_keys import ROUTING, SETTINGS, check_settings, choice_dims, derive_sizes, expert_range, sort_keys

_Window = Sequence[int] | None
Routed = tuple[Tensor, Tensor]


def _rule(call: Call) -> Rule:
    choices = choice_dims(call, "routing" if "routing" in call.inputs else "kept")
    return Rule(
        dict.fromkeys(("tokens", "combined"), ("tokens", "hidden"))
        | dict.fromkeys(("routing", "kept", "probs"), choices)
        | {"rows": ("rows", "hidden"), "tokens_per_expert": ("experts",), "sorted_indices": ("slots",)},
        independent=["hidden"],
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


def _filler_count(num_experts: int, capacity: int, local_experts: _Window, choices: Tensor) -> int:
    """How many tokens of zeros it takes to fill every row."""
    start, end = expert_range(num_experts, local_experts)
    return -(-(end - start) * capacity // choices_per_token(choices))


def _total(counts: Tensor) -> int:
    if library.is_compiling():
        return tensor_to_tuple(mint.sum(counts, 0, keepdim=True))[0]
    return int(counts.asnumpy().sum())


@library.operator(
    "ms_ops::MoeDispatcher.dispatch",
    _rule,
    inputs={"tokens": MATRIX, "routing": ROUTING},
    outputs={
        "rows": Output(),
        "tokens_per_expert": Output(dtype="int32"),
        "sorted_indices": Output(dtype="int32"),
        "kept": Output(dtype="bool"),
    },
    settings=SETTINGS,
    check=_check_dispatch,
    static_ranks=True,
)
def _dispatch(
    tokens: Tensor, routing: Tensor, num_experts: int, capacity: int | None, local_experts: _Window
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _dispatched(tokens, routing, num_experts, capacity, local_experts, None)


@_dispatch.on_window
def _dispatched(
    tokens: Tensor, routing: Tensor, num_experts: int, capacity: int | None, local_experts: _Window, window: _Window
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    keys, counts, kept = sort_keys(routing, num_experts, capacity, local_experts)
    if capacity is None:
        rows, sorted_indices, _ = permute_with_ep(tokens, keys, None, (0, _total(counts)))
        return rows, counts, sorted_indices, kept
    padded = add_filler_rows(tokens, _filler_count(num_experts, capacity, local_experts, routing))
    if window is None:
        rows, sorted_indices = permute(padded, keys, counts.shape[0] * capacity)
    else:
        rows, sorted_indices, _ = permute_with_ep(padded, keys, None, window)
    return rows, counts, sorted_indices, kept


@library.operator(
    "ms_ops::MoeDispatcher.combine",
    _rule,
    inputs={
        "rows": MATRIX,
        "sorted_indices": SORTED,
        "kept": Input(dtypes=["bool"], ranks=[1, 2]),
        "probs": Input(dtypes=FLOATS, ranks=[1, 2], precise=True),
    },
    outputs={"combined": Output()},
    settings=SETTINGS,
    static_ranks=True,
)
def _combine(
    rows: Tensor,
    sorted_indices: Tensor,
    kept: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    local_experts: _Window,
) -> Tensor:
    return _combined(rows, sorted_indices, kept, probs, num_experts, capacity, local_experts, None)


@_combine.on_window
def _combined(
    rows: Tensor,
    sorted_indices: Tensor,
    kept: Tensor,
    probs: Tensor | None,
    num_experts: int,
    capacity: int | None,
    local_experts: _Window,
    window: _Window,
) -> Tensor:
    tokens, topk = kept.shape[0], choices_per_token(kept)
    weights = mint.ones((tokens, topk), dtype=float32) if probs is None else probs
    if weights.ndim == 1:
        weights = weights.astype(float32).reshape((tokens, 1))  # a CPU graph cannot reshape bfloat16
    fillers = 0 if capacity is None else _filler_count(num_experts, capacity, local_experts, kept)
    if capacity is not None:
        weights = add_filler_rows(weights, fillers)
    if window is None:
        combined = unpermute(rows, sorted_indices, weights)
    else:
        combined = unpermute_with_ep(rows, sorted_indices, weights, topk, window)
    return combined if capacity is None else add_filler_rows(combined, -fillers)


class _Dispatch(_dispatch.cell("_Dispatch", per_rank=True)):  # type: ignore[misc]
    def construct(self, tokens: Tensor, routing: Tensor) -> tuple[Tensor, Tensor, Routed]:
        rows, counts, sorted_indices, kept = super().construct(tokens, routing)
        return rows, counts, (sorted_indices, kept)

    def on_shards(self, tokens: Tensor, routing: Tensor) -> tuple[Tensor, Tensor, Routed]:
        rows, counts, sorted_indices, kept = super().on_shards(tokens, routing)
        return rows, counts, (sorted_indices, kept)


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


@library.indivisible_cell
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
        self.dispatch = _Dispatch(num_experts, capacity, local_experts, per_rank=per_rank)
        self.combine = _Combine(num_experts, capacity, local_experts, per_rank=per_rank)
        check_settings("MoeDispatcher", num_experts, capacity, local_experts)

    def construct(self, tokens: Tensor, routing: Tensor) -> tuple[Tensor, Tensor, Routed]:
        return self.dispatch(tokens, routing)

    def shard(
        self, in_strategy: Sequence[object] | None, out_strategy: Sequence[object] | None = None
    ) -> MoeDispatcher:
        """Splits `(tokens, routing)` and `(rows,)` as for `MoeTokenPermute`. `combine` gets the mirror image.

        Splitting the rows is expert parallelism, and needs a capacity. Eagerly, use `dispatch.on_shards` and
        `combine.on_shards`.
        """
        self.dispatch.shard(in_strategy, out_strategy)
        tokens, routing = (*(in_strategy or ()), None, None)[:2]
        self.combine.shard((next(iter(out_strategy or ()), None), None, routing), (tokens,))
        return self
