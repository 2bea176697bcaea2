"""Top-k routed experts."""

import numpy as np
from mindspore import Tensor, nn, ops

from .config import ModelConfig
from .layers import Linear, OneHot, random_weight
from .operators import Operators


class BalanceLoss(nn.Cell):
    """Is least when every expert is chosen equally often."""

    def __init__(self, config: ModelConfig, tokens: int) -> None:
        super().__init__()
        self.one_hot, self.sum_choices, self.sum_scores = OneHot(config.experts), ops.ReduceSum(), ops.ReduceSum()
        self.multiply, self.sum = ops.Mul(), ops.ReduceSum()
        self.scale = config.balance_weight * config.experts / (config.top_k * tokens**2)

    def construct(self, ids: Tensor, scores: Tensor) -> Tensor:
        counts = self.sum_choices(self.one_hot(ids.reshape(-1)), 0)
        return self.sum(self.multiply(counts, self.sum_scores(scores, 0))) * self.scale


class RoutedExperts(nn.Cell):
    """Returns the weighted sum of each token's experts, and the balance loss.

    With a capacity, each of `groups` parts of the tokens queues for the experts by itself. On cards the parts lie on
    different ranks, and otherwise they are taken in turn.
    """

    def __init__(
        self,
        config: ModelConfig,
        tokens: int,
        operators: Operators,
        random: np.random.Generator,
        groups: int = 1,
        on_cards: bool = False,
    ) -> None:
        super().__init__()
        self.router = Linear(random, config.hidden, config.experts)
        self.top_k = operators.top_k(config.top_k, normalize=False)
        self.gate_up = random_weight(random, (config.experts, config.hidden, 2, config.expert_hidden), config.hidden, 1)
        self.down = random_weight(random, (config.experts, config.expert_hidden, config.hidden), config.expert_hidden)
        self.experts = operators.experts(config.capacity(tokens // groups), per_rank=on_cards)
        self.turns = groups if config.capacity_factor and not on_cards else 1
        self.balance_loss = BalanceLoss(config, tokens)

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        probs, ids, scores = self.top_k(self.router(x))
        if self.turns == 1:
            return self.experts(x, ids, probs, self.gate_up, self.down), self.balance_loss(ids, scores)
        split = ops.Split(0, self.turns)
        parts = [self.experts(*each, self.gate_up, self.down) for each in zip(split(x), split(ids), split(probs))]  # noqa: B905
        return ops.concat(parts), self.balance_loss(ids, scores)
