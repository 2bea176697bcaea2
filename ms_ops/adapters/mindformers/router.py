"""mindformers' MoE router. It keeps the constructor, the Parameters and the balancing loss of the original."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mindformers.parallel_core.training_graph.device_matrix import layout_moe
from mindformers.parallel_core.training_graph.transformer.moe import router
from mindspore import Tensor, float32, nn

from ... import library
from ...library import Input, Output
from ...ops.moe_top_k import moe_top_k
from ...ops.shapes import reshape

# Untyped, because it is passed keyword-only arguments by position.
_top_k: Callable[..., tuple[Tensor, Tensor, Tensor]] = moe_top_k.local()


@library.operator(
    "ms_ops::mindformers_top_k",
    "logits[ranks tokens experts], bias[experts] -> probs[ranks tokens k], ids[=probs], scores[=logits]",
    split=["ranks", "tokens"],
    inputs={"logits": Input(dtypes=["float32"]), "bias": Input(dtypes=["float32"])},
    outputs={"ids": Output(dtype="int32")},
)
def _choose(
    logits: Tensor, k: int, score: str, normalize: bool, scale: float, bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`moe_top_k` with mindformers' leading axis, which stands for the ranks."""
    ranks, _, experts = logits.shape
    probs, ids, scores = _top_k(reshape(logits, (-1, experts)), k, score, bias, 1, 1, normalize, scale)
    return reshape(probs, (ranks, -1, k)), reshape(ids, (ranks, -1, k)), reshape(scores, (ranks, -1, experts))


_Choose = _choose.cell("_Choose", "Chooses each token's experts.")


class Router(router.TopKRouter):
    """Leaves to mindformers what `moe_top_k` would do differently: groups, forced balance and half-precision scores."""

    def __init__(self, config: Any) -> None:
        self._shards = False  # The base constructor may or may not shard.
        super().__init__(config)
        self.is_fused = self.moe_router_dtype == float32 and not (
            self.enable_group_limited or self.force_expert_balance
        )
        if not self.is_fused:
            return
        k, scale = self.num_experts_chosen, float(config.moe_router_topk_scaling_factor)
        normalize = k > 1 and bool(config.norm_topk_prob)
        self.choose: nn.Cell = _Choose(k, config.moe_router_score_function, normalize, scale)
        if self._shards:
            self.choose.shard((layout_moe("dp_cp", "None", "None"),))
        # Recomputed logits could choose other experts than those that the rows were sent to.
        self.linear.recompute(False)

    def shard(self, config: Any) -> None:
        super().shard(config)
        self._shards = True

    def routing(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if not self.is_fused:
            return super().routing(logits)
        if self.moe_router_enable_expert_bias:
            probs, ids, scores = self.choose(logits, self.expert_bias)
            self._update_expert_load(ids)
        else:
            probs, ids, scores = self.choose(logits)
        return probs, ids, self._normalize(scores) if self.use_gating_sigmoid else scores
