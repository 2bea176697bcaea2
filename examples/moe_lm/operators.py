"""The four operators that the model takes either from ms_ops or from MindSpore's built-ins."""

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
    permute: Callable[..., nn.Cell]
    unpermute: Callable[..., nn.Cell]


class ReferenceRope(nn.Cell):
    def construct(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        front, back = ops.Split(-1, 2)(x)
        return x * cos + ops.concat((-back, front), -1) * sin


class ReferenceAddN(nn.Cell):
    def construct(self, tensors: tuple[Tensor, ...]) -> Tensor:
        return ops.addn(tensors)


class ReferencePermute(nn.Cell):
    def __init__(self, num_out_tokens: int) -> None:
        super().__init__()
        self.rows = num_out_tokens

    def construct(self, tokens: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        slot_of_row = ops.stop_gradient(ops.Sort()(indices.reshape(-1).astype(ms.float32))[1])
        row_of_slot = ops.stop_gradient(ops.Sort()(slot_of_row.astype(ms.float32))[1])
        return ops.gather(tokens, slot_of_row[: self.rows] // indices.shape[1], 0), row_of_slot


class ReferenceUnpermute(nn.Cell):
    def construct(self, permuted: Tensor, sorted_indices: Tensor, probs: Tensor) -> Tensor:
        rows = sorted_indices.reshape(probs.shape)
        kept = (rows < permuted.shape[0]).astype(rows.dtype)
        weights = probs * kept.astype(probs.dtype)
        return (ops.gather(permuted, rows * kept, 0) * weights.expand_dims(-1)).sum(1)


FUSED = Operators(
    "ms_ops", ms_ops.nn.RotaryPositionEmbedding, ms_ops.nn.AddN, ms_ops.nn.MoeTokenPermute, ms_ops.nn.MoeTokenUnpermute
)
REFERENCE = Operators("MindSpore's built-ins", ReferenceRope, ReferenceAddN, ReferencePermute, ReferenceUnpermute)
