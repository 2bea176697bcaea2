"""mindformers' all-to-all MoE dispatcher. It runs inside a Morph, so every tensor is this rank's own."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindformers.parallel_core.training_graph.transformer.moe import token_dispatcher
from mindspore import Tensor, mint, ops

from ...blocks.local_dispatch import route
from ...ops.moe.operators import moe_token_permute, moe_token_unpermute


class TokenDispatcher(token_dispatcher.MoEAlltoAllTokenDispatcher):
    """Unlike mindformers' fused branch, this never rounds tokens to bfloat16, and weights them as it unpermutes."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.expert_ids = Tensor(list(range(self.expert_num)), ms.int32)
        self.settings = (self.expert_num, None, None, "position", 1)

    def token_permutation(
        self, tokens: Tensor, probs: Tensor, routing_map: Tensor, ffn_num_tokens_per_expert: Any = None
    ) -> tuple[Tensor, Tensor, tuple[Any, ...]]:
        shape = tokens.shape
        if self.use_pad_tokens and not self.is_dryrun:
            tokens, routing_map, probs = self._process_pad_tokens(tokens, routing_map, probs)
        experts = routing_map.astype(ms.int32).reshape(-1, routing_map.shape[-1])
        rows, order = moe_token_permute(tokens.reshape(-1, self.hidden_size), experts)

        _, counts = route(experts, None, self.settings)
        if self.is_dryrun:
            ends, sent, received = self.preprocess_with_dryrun(rows.reshape(1, -1, self.hidden_size))
        else:
            ends, sent, received = self.preprocess(counts.reshape(1, -1), ffn_num_tokens_per_expert)

        arrival_order = order
        if self.ep > 1:  # rows arrive sorted by rank first, so they are sorted again
            row_experts = mint.repeat_interleave(self.expert_ids, counts, 0, output_size=rows.shape[0])
            row_experts = self._exchange(ops.stop_gradient(row_experts), 1, sent, received).reshape(-1)
            rows, arrival_order = moe_token_permute(self._exchange(rows, self.hidden_size, sent, received), row_experts)
        return rows.reshape(1, -1, self.hidden_size), ends, (probs, order, arrival_order, sent, received, shape)

    def token_unpermutation(self, tokens: Tensor, ctx: tuple[Any, ...]) -> Tensor:
        probs, order, arrival_order, sent, received, shape = ctx
        rows = tokens.reshape(-1, self.hidden_size)
        if self.ep > 1:
            rows = self._exchange(moe_token_unpermute(rows, arrival_order), self.hidden_size, received, sent)
            rows = rows.reshape(order.shape[0], self.hidden_size)
        weights = probs.reshape(-1, probs.shape[-1])
        combined = moe_token_unpermute(rows, order, weights).reshape(shape[0], -1, self.hidden_size)
        if self.use_pad_tokens and not self.is_dryrun:
            combined = ops.strided_slice(combined, (0, self.expert_num, 0), combined.shape, (1, 1, 1))
        return combined

    def _exchange(self, rows: Tensor, width: int, sent: Tensor, received: Tensor) -> Tensor:
        all_to_all = token_dispatcher.AlltoAllV(group=self.ep_group, block_size=width)
        return all_to_all(rows.reshape(-1), sent, received).reshape(-1, width)
