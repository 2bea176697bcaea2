"""Top-k routed experts with static shapes.

The dispatcher gives every expert exactly `capacity` rows, so one batched product runs them all.
"""

import numpy as np
from mindspore import Tensor, nn, ops

from .config import ModelConfig
from .layers import FeedForward, Linear, OneHot
from .operators import Operators


class Router(nn.Cell):
    """Returns each token's expert ids, their probabilities, and the balance loss."""

    def __init__(self, config: ModelConfig, tokens: int, random: np.random.Generator) -> None:
        super().__init__()
        self.top_k = config.top_k
        self.score = Linear(random, config.hidden, config.experts)
        self.softmax, self.best, self.one_hot = ops.Softmax(), ops.TopK(sorted=True), OneHot(config.experts)
        self.balance_scale = config.balance_weight * config.experts / (config.top_k * tokens**2)

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.choose(self.score(x))

    def choose(self, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        probs = self.softmax(scores)
        ids = ops.stop_gradient(self.best(probs, self.top_k)[1])
        chosen = ops.stop_gradient(self.one_hot(ids))
        balance_loss = (chosen.sum(1).sum(0) * probs.sum(0)).sum() * self.balance_scale
        return ids, (probs.expand_dims(1) * chosen).sum(2), balance_loss


class RoutedExperts(nn.Cell):
    """Returns the weighted sum of each token's experts, and the balance loss. `options` go to the dispatcher."""

    def __init__(
        self, config: ModelConfig, tokens: int, operators: Operators, random: np.random.Generator, **options: bool
    ) -> None:
        super().__init__()
        self.by_expert: tuple[int, ...] = (config.experts, -1, config.hidden)
        self.router = Router(config, tokens, random)
        self.dispatcher = operators.dispatcher(config.experts, config.capacity(tokens), **options)
        self.experts = FeedForward(config, random, stack=(config.experts,))

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.route(x)

    def route(self, x: Tensor) -> tuple[Tensor, Tensor]:
        ids, probs, balance_loss = self.router(x)
        return self.through_experts(x, ids, probs), balance_loss

    def through_experts(self, x: Tensor, ids: Tensor, probs: Tensor) -> Tensor:
        rows, _, routed = self.dispatcher.dispatch(x, ids)
        rows = ops.reshape(self.experts(ops.reshape(rows, self.by_expert)), rows.shape)
        return self.dispatcher.combine(rows, routed, probs)
