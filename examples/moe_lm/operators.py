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
    dispatcher: Callable[..., nn.Cell]


class ReferenceRope(nn.Cell):
    def construct(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        front, back = ops.Split(-1, 2)(x)
        return x * cos + ops.concat((-back, front), -1) * sin


class ReferenceAddN(nn.Cell):
    def construct(self, tensors: tuple[Tensor, ...]) -> Tensor:
        return ops.addn(tensors)


class ReferenceDispatcher(nn.Cell):
    def __init__(self, experts: int, capacity: int) -> None:
        super().__init__()
        self.experts, self.capacity, self.rows = experts, capacity, experts * capacity

    def dispatch(self, tokens: Tensor, ids: Tensor) -> tuple[Tensor, None, tuple[Tensor, Tensor]]:
        chosen = ops.one_hot(ids, self.experts).astype(ms.float32)
        place = (ops.cumsum(chosen.sum(1), 0).expand_dims(1) * chosen).sum(2) - 1
        kept = ops.stop_gradient((place < self.capacity).astype(ms.float32))
        row = ops.stop_gradient(((ids * self.capacity + place) * kept).astype(ms.int32))
        return ops.unsorted_segment_sum(tokens.expand_dims(1) * kept.expand_dims(2), row, self.rows), None, (row, kept)

    def combine(self, rows: Tensor, routed: tuple[Tensor, Tensor], probs: Tensor) -> Tensor:
        row, kept = routed
        return (ops.gather(rows, row, 0) * (probs * kept).expand_dims(2)).sum(1)


FUSED = Operators("ms_ops", ms_ops.nn.RotaryPositionEmbedding, ms_ops.nn.AddN, ms_ops.nn.MoeDispatcher)
REFERENCE = Operators("MindSpore's built-ins", ReferenceRope, ReferenceAddN, ReferenceDispatcher)
