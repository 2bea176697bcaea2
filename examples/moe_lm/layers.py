"""The dense layers. Activations are (tokens, hidden) matrices, and every shape is fixed at construction."""

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from .config import ModelConfig
from .operators import Operators

ROPE_BASE = 10_000.0


def constant(values: np.ndarray) -> Tensor:
    return Tensor(values.astype(np.float32))


def random_weight(random: np.random.Generator, shape: tuple[int, ...], inputs: int, gain: float = 0.5) -> Parameter:
    return Parameter(constant(random.normal(0, gain / np.sqrt(inputs), shape)))


class Linear(nn.Cell):
    def __init__(self, random: np.random.Generator, inputs: int, outputs: int, gain: float = 0.5) -> None:
        super().__init__()
        self.weight, self.matmul = random_weight(random, (inputs, outputs), inputs, gain), ops.MatMul()

    def construct(self, x: Tensor) -> Tensor:
        return self.matmul(x, self.weight)


class Embedding(nn.Cell):
    def __init__(self, random: np.random.Generator, entries: int, width: int) -> None:
        super().__init__()
        self.weight, self.gather = random_weight(random, (entries, width), entries, gain=4), ops.Gather()

    def construct(self, ids: Tensor) -> Tensor:
        return self.gather(self.weight, ids, 0)


class Norm(nn.Cell):
    def __init__(self, config: ModelConfig, operators: Operators) -> None:
        super().__init__()
        self.weight, self.rms_norm = Parameter(constant(np.ones(config.hidden))), operators.rms_norm()

    def construct(self, x: Tensor) -> Tensor:
        return self.rms_norm(x, self.weight)


class OneHot(nn.Cell):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.depth, self.on, self.off = depth, Tensor(1, ms.float32), Tensor(0, ms.float32)
        self.one_hot = ops.OneHot()

    def construct(self, ids: Tensor) -> Tensor:
        return ops.stop_gradient(self.one_hot(ids, self.depth, self.on, self.off))


class FeedForward(nn.Cell):
    def __init__(self, config: ModelConfig, random: np.random.Generator) -> None:
        super().__init__()
        self.up = Linear(random, config.hidden, config.expert_hidden)
        self.down = Linear(random, config.expert_hidden, config.hidden)
        self.relu = ops.ReLU()

    def construct(self, x: Tensor) -> Tensor:
        return self.down(self.relu(self.up(x)))


class Attention(nn.Cell):
    """Causal self-attention with rotary positions."""

    def __init__(self, config: ModelConfig, operators: Operators, random: np.random.Generator) -> None:
        super().__init__()
        head = config.hidden // config.heads
        self.by_head = (-1, config.context, config.heads, head)
        self.query, self.key, self.value, self.output = (Linear(random, config.hidden, config.hidden) for _ in range(4))
        self.rope = operators.rope()
        self.match, self.mix = ops.BatchMatMul(transpose_b=True), ops.BatchMatMul()
        self.mask, self.softmax = ops.Add(), ops.Softmax()
        self.heads_first, self.heads_last = ops.Transpose(), ops.Transpose()

        angles = np.outer(np.arange(config.context), ROPE_BASE ** (-np.arange(0, head, 2) / head))
        angles = np.tile(angles, (1, 1, 1, 2))
        # Queries and keys both pass through these tables, which gives the scores their 1 / sqrt(head) for free.
        self.cos, self.sin = constant(np.cos(angles) * head**-0.25), constant(np.sin(angles) * head**-0.25)
        self.future = constant(np.triu(np.full((1, 1, config.context, config.context), -1e9), 1))

    def split_heads(self, x: Tensor) -> Tensor:
        return self.heads_first(ops.reshape(x, self.by_head), (0, 2, 1, 3))

    def construct(self, x: Tensor) -> Tensor:
        query = self.rope(self.split_heads(self.query(x)), self.cos, self.sin)
        key = self.rope(self.split_heads(self.key(x)), self.cos, self.sin)
        weights = self.softmax(self.mask(self.match(query, key), self.future))
        mixed = self.mix(weights, self.split_heads(self.value(x)))
        return self.output(ops.reshape(self.heads_last(mixed, (0, 2, 1, 3)), x.shape))
