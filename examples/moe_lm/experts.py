"""Top-k routed experts with static shapes.

Every expert gets exactly `capacity` rows, so one batched product runs them all. A choice that finds its expert full
is given the id `experts`, which sorts last, where permute drops it. Zero filler tokens occupy the rows left empty.
"""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from .config import ModelConfig
from .layers import FeedForward, Linear, OneHot, constant
from .operators import Operators


class Router(nn.Cell):
    """Returns expert ids for the tokens and then the fillers, the tokens' probabilities, and the balance loss."""

    def __init__(self, config: ModelConfig, tokens: int, random: np.random.Generator) -> None:
        super().__init__()
        self.experts, self.top_k, self.capacity = config.experts, config.top_k, config.capacity(tokens)
        self.score = Linear(random, config.hidden, config.experts)
        self.softmax, self.best, self.one_hot = ops.Softmax(), ops.TopK(sorted=True), OneHot(config.experts)
        self.balance_scale = config.balance_weight * config.experts / (config.top_k * tokens**2)
        self.expert_ids = constant(np.arange(config.experts).reshape(-1, 1))
        self.places = constant(np.arange(1, self.capacity + 1).reshape(1, -1))

    def keep_or_drop(self, keep: Tensor, ids: Tensor) -> Tensor:
        marked = keep.astype(ms.float32) * (ids - self.experts) + self.experts
        return ops.reshape(marked, (-1, self.top_k))

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.choose(self.score(x))

    def choose(self, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        probs = self.softmax(scores)
        ids = ops.stop_gradient(self.best(probs, self.top_k)[1])
        chosen = ops.stop_gradient(self.one_hot(ids))
        wanted = chosen.sum(1)
        load = wanted.sum(0)

        # Earlier tokens queue first, so whether a token is dropped never depends on the bytes after it.
        place = (ops.cumsum(wanted, 0).expand_dims(1) * chosen).sum(2)
        token_ids = self.keep_or_drop(place <= self.capacity, ids.astype(ms.float32))
        filler_ids = self.keep_or_drop(load.expand_dims(1) <= self.places - 1, self.expert_ids)
        all_ids = ops.stop_gradient(ops.concat((token_ids, filler_ids)).astype(ms.int32))

        balance_loss = (load * probs.sum(0)).sum() * self.balance_scale
        return all_ids, (probs.expand_dims(1) * chosen).sum(2), balance_loss


class RoutedExperts(nn.Cell):
    """Returns the weighted sum of each token's experts, and the balance loss. `options` go to both MoE Cells."""

    def __init__(
        self, config: ModelConfig, tokens: int, operators: Operators, random: np.random.Generator, **options: bool
    ) -> None:
        super().__init__()
        rows = config.experts * config.capacity(tokens)
        self.by_expert = (config.experts, -1, config.hidden)
        self.router = Router(config, tokens, random)
        self.permute = operators.permute(num_out_tokens=rows, **options)
        self.experts = FeedForward(config, random, stack=(config.experts,))
        self.unpermute = operators.unpermute(**options)
        self.filler_tokens = constant(np.zeros((rows // config.top_k, config.hidden)))
        self.filler_probs = constant(np.zeros((rows // config.top_k, config.top_k)))

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.route(x)

    def route(self, x: Tensor) -> tuple[Tensor, Tensor]:
        ids, probs, balance_loss = self.router(x)
        rows, sorted_indices = self.permute(ops.concat((x, self.filler_tokens)), ids)
        rows = ops.reshape(self.experts(ops.reshape(rows, self.by_expert)), rows.shape)
        combined = self.unpermute(rows, sorted_indices, ops.concat((probs, self.filler_probs)))
        return combined[: x.shape[0]], balance_loss
