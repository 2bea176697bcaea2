"""`MoeExperts`: dispatch, SwiGLU experts and combine as one operator, which auto-parallel can shard as a whole.

Between a dropless dispatch and its combine each rank has its own number of rows, and no layout can describe that.
"""

from __future__ import annotations

from mindspore import Tensor, int32, ops

from .. import library
from ..library import Call, Input, Output, Rule, Setting
from ..ops.grouped_matmul import grouped_matmul
from ..ops.moe.operators import MATRIX
from ..ops.shapes import element_count, reshape
from ..ops.swiglu import swiglu
from .expert_parallel import combine_across, dispatch_across, group_name, require_same_settings
from .first_call import FirstCall
from .local_dispatch import from_rows, route, to_rows
from .sort_keys import SETTINGS, WEIGHTS, check_settings, choice_dims

_multiply, _swiglu = grouped_matmul.local(), swiglu.local()


def _rule(call: Call) -> Rule:
    is_paired = len(call.shape("gate_up")) == 4
    return Rule(
        dict.fromkeys(("tokens", "output"), ("tokens", "hidden"))
        | dict.fromkeys(("ids", "probs"), choice_dims(call, "ids"))
        | {"gate_up": ("experts", "hidden", 2, "width") if is_paired else ("experts", "hidden", "2*width")}
        | {"down": ("experts", "width", "hidden")},
        split=["tokens"] if call.settings["capacity"] is None else [],
        per_rank=["tokens"],
        summed=["width"] if is_paired else [],
        group="ep_group",
        exchanged={"experts": "tokens"},
        note="gate_up has the gate's channels and then the other's, along one axis or two.",
    )


def _check(call: Call) -> None:
    if not call.sizes.get("experts"):
        call.refuse(f"gate_up must have a static number of experts, at least 1, got shape {call.shape('gate_up')}")


@ops.constexpr
def _equal_groups(count: int, size: int) -> Tensor:
    return Tensor([size] * count, int32)


def _through_experts(rows: Tensor, counts: Tensor, gate_up: Tensor, down: Tensor, rows_of_each: int | None) -> Tensor:
    experts, width, hidden = down.shape
    sizes = counts if rows_of_each is None else _equal_groups(experts, rows_of_each)
    gate_up = gate_up if gate_up.ndim == 3 else reshape(gate_up, (experts, hidden, 2 * width))
    return _multiply(_swiglu(_multiply(rows, gate_up, sizes)), down, sizes)


@library.operator(
    "ms_ops::MoeExperts",
    _rule,
    inputs={
        "tokens": MATRIX,
        "ids": Input(dtypes=["int32", "int64"], ranks=[1, 2]),
        "probs": WEIGHTS,
        "gate_up": Input(like="tokens", ranks=[3, 4]),
        "down": Input(like="tokens", ranks=[3]),
    },
    outputs={"output": Output()},
    settings={"capacity": SETTINGS["capacity"], "drop": SETTINGS["drop"], "ep_group": Setting(group_name)},
    check=_check,
    static_ranks=True,
)
def _experts(
    tokens: Tensor,
    ids: Tensor,
    probs: Tensor,
    gate_up: Tensor,
    down: Tensor,
    capacity: int | None,
    drop: str,
    ep_group: str | None,
    compares_ranks: bool,
) -> Tensor:
    ranks = 1 if ep_group is None else library.place_in(ep_group)[1]
    settings = (down.shape[0] * ranks, capacity, None, drop, 1)
    rows_of_each = None if capacity is None else capacity * ranks
    if ep_group is None:
        choices, counts = route(ids, probs, settings)
        # A row for every choice, so that the host need not wait. Those not routed come last, and their product is zero.
        rows, routed, _ = to_rows(tokens, None, choices, element_count(ids.shape), settings)
        return from_rows(_through_experts(rows, counts, gate_up, down, rows_of_each), routed, probs, settings)
    if compares_ranks:
        require_same_settings(tokens, None, settings, ep_group)
    rows, counts, way_back, _ = dispatch_across(tokens, ids, probs, False, settings, ep_group)
    rows = _through_experts(rows, counts, gate_up, down, rows_of_each)
    return combine_across(rows, way_back, probs, settings, ep_group)


class MoeExperts(_experts.cell("MoeExperts", per_rank=True, per_call=["compares_ranks"])):  # type: ignore[misc]
    """Sends each token through its SwiGLU experts, and sums. Called with `(tokens, ids, probs, gate_up, down)`.

    `tokens` has shape (T, H). `ids` and `probs` have shape (T, K) or (T,), and an id of -1 means "not routed".
    `gate_up` has shape (E, H, 2F), or (E, H, 2, F) so that `shard` can split F, and `down` has shape (E, F, H).

    `shard` may split the tokens, the experts among cards that also split the tokens, and F. Rows then go all-to-all.

    Args:
        capacity: As for `MoeDispatcher`. By default no token is dropped.
        drop: Likewise.
        ep_group: Likewise, for use without auto-parallel. The weights are then those of this rank's experts.
        per_rank: Lets `shard` split the tokens although there is a capacity, which then counts each rank's.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a setting or shape does not fit, or the ranks disagree.
        RuntimeError: On CPU, if an id is below -1 or not below the number of experts.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> tokens, ids, probs = ms.Tensor([[20.0], [30.0]]), ms.Tensor([1, -1]), ms.Tensor([0.5, 1.0])
        >>> gate_up, down = ms.ops.ones((2, 1, 2)), ms.Tensor([[[1.0]], [[3.0]]])
        >>> ms_ops.nn.MoeExperts()(tokens, ids, probs, gate_up, down).asnumpy().round().tolist()
        [[600.0], [0.0]]
    """

    def __init__(
        self,
        capacity: int | None = None,
        *,
        drop: str = "position",
        ep_group: str | None = None,
        per_rank: bool = False,
    ) -> None:
        super().__init__(capacity, drop, ep_group, compares_ranks=False, per_rank=per_rank)
        check_settings("MoeExperts", 1, capacity, None, drop)
        self._first_call = FirstCall()

    def construct(self, tokens: Tensor, ids: Tensor, probs: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        if library.is_compiling():
            return super().construct(tokens, ids, probs, gate_up, down, True)
        return self._first_call.run(super().construct, tokens, ids, probs, gate_up, down)

    def on_shards(self, tokens: Tensor, ids: Tensor, probs: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        return self._first_call.run(super().on_shards, tokens, ids, probs, gate_up, down)
