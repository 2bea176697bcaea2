"""The transformer and its loss."""

from collections.abc import Callable

import numpy as np
from mindspore import Tensor, nn, ops

from .config import ModelConfig
from .data import VOCABULARY
from .experts import RoutedExperts
from .layers import Attention, Embedding, FeedForward, Linear, Norm, OneHot
from .operators import Operators

# RoutedExperts, or something that takes the same arguments.
Routed = Callable[[ModelConfig, int, Operators, np.random.Generator], nn.Cell]


class Block(nn.Cell):
    """Attention, then routed experts beside one expert that every token shares."""

    def __init__(
        self, config: ModelConfig, tokens: int, operators: Operators, random: np.random.Generator, routed: Routed
    ) -> None:
        super().__init__()
        self.attention_norm = Norm(config, operators)
        self.attention = Attention(config, operators, random)
        self.expert_norm = Norm(config, operators)
        self.routed = routed(config, tokens, operators, random)
        self.shared = FeedForward(config, random)
        self.add, self.add_n = ops.Add(), operators.add_n()

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.add(x, self.attention(self.attention_norm(x)))
        normed = self.expert_norm(x)
        routed, balance_loss = self.routed(normed)
        return self.add_n((x, routed, self.shared(normed))), balance_loss


class Transformer(nn.Cell):
    """Maps the bytes of `batch` sequences, flattened, to next-byte logits and the balance loss."""

    def __init__(
        self, config: ModelConfig, batch: int, operators: Operators, seed: int, routed: Routed = RoutedExperts
    ) -> None:
        super().__init__()
        random = np.random.default_rng(seed)
        self.embed = Embedding(random, VOCABULARY, config.hidden)
        self.blocks = nn.CellList(
            [Block(config, batch * config.context, operators, random, routed) for _ in range(config.layers)]
        )
        self.norm = Norm(config, operators)
        self.head = Linear(random, config.hidden, VOCABULARY)

    def construct(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        x = self.embed(inputs)
        balance_loss = 0.0
        for block in self.blocks:
            x, block_loss = block(x)
            balance_loss = block_loss + balance_loss
        return self.head(self.norm(x)), balance_loss


class Loss(nn.Cell):
    """Returns the vector of the cross-entropy, in nats per byte, and the balance loss. Training minimises its sum."""

    def __init__(self, model: Transformer) -> None:
        super().__init__()
        self.model = model
        self.one_hot = OneHot(VOCABULARY)
        self.cross_entropy = ops.SoftmaxCrossEntropyWithLogits()
        self.sum, self.join = ops.ReduceSum(), ops.Concat()

    def construct(self, inputs: Tensor, targets: Tensor) -> Tensor:
        logits, balance_loss = self.model(inputs)
        cross_entropy = self.sum(self.cross_entropy(logits, self.one_hot(targets))[0]) * (1 / targets.shape[0])
        return self.join((ops.reshape(cross_entropy, (1,)), ops.reshape(balance_loss, (1,))))
