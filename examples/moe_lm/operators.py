"""The operators that the model takes either from ms_ops or from MindSpore's built-ins."""

from collections.abc import Callable
from dataclasses import dataclass

import mindspore as ms
from mindspore import Tensor, nn, ops

import ms_ops


@dataclass(frozen=True)
class Operators:
    """Constructors of Cells."""

    name: str
    rope: Callable[..., nn.Cell]
    add_n: Callable[..., nn.Cell]
    rms_norm: Callable[..., nn.Cell]
    top_k: Callable[..., nn.Cell]
    experts: Callable[..., nn.Cell]


class ReferenceRope(nn.Cell):
    def construct(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        front, back = ops.Split(-1, 2)(x)
        return x * cos + ops.concat((-back, front), -1) * sin


class ReferenceAddN(nn.Cell):
    def construct(self, tensors: tuple[Tensor, ...]) -> Tensor:
        return ops.addn(tensors)


class ReferenceRmsNorm(nn.Cell):
    def construct(self, x: Tensor, weight: Tensor) -> Tensor:
        return x * ops.rsqrt((x * x).mean(-1, keep_dims=True) + 1e-6) * weight


class ReferenceTopK(nn.Cell):
    def __init__(self, k: int, normalize: bool) -> None:
        super().__init__()
        self.k, self.normalize = k, normalize

    def construct(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores = ops.softmax(logits)
        probs, ids = ops.topk(scores, self.k)
        return probs / probs.sum(1, keepdims=True) if self.normalize else probs, ops.stop_gradient(ids), scores


class ReferenceExperts(nn.Cell):
    """Every expert works on every token, and those that a token did not choose get the weight 0."""

    def __init__(self, capacity: int | None, per_rank: bool) -> None:
        super().__init__()
        self.capacity = capacity

    def construct(self, tokens: Tensor, ids: Tensor, probs: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        experts, width, hidden = down.shape
        chosen = ops.stop_gradient(ops.one_hot(ids, experts).astype(ms.float32))
        weights = (chosen * probs.expand_dims(2)).sum(1)
        if self.capacity is not None:
            weights = weights * ops.stop_gradient((ops.cumsum(chosen.sum(1), 0) <= self.capacity).astype(ms.float32))
        gate, up = ops.Split(-1, 2)(ops.matmul(tokens, gate_up.reshape(experts, hidden, 2 * width)))
        return (ops.matmul(gate * ops.sigmoid(gate) * up, down) * weights.T.expand_dims(2)).sum(0)


FUSED = Operators(
    name="ms_ops",
    rope=ms_ops.nn.RotaryPositionEmbedding,
    add_n=ms_ops.nn.AddN,
    rms_norm=ms_ops.nn.RmsNorm,
    top_k=ms_ops.nn.MoeTopK,
    experts=ms_ops.nn.MoeExperts,
)
REFERENCE = Operators(
    name="MindSpore's built-ins",
    rope=ReferenceRope,
    add_n=ReferenceAddN,
    rms_norm=ReferenceRmsNorm,
    top_k=ReferenceTopK,
    experts=ReferenceExperts,
)
