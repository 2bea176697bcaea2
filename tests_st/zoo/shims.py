"""CPU stand-ins for the Ascend-only operators, none of them ours, in mindformers' training_graph models."""

import functools
import sys
from typing import Any

import mindspore as ms
from mindformers.parallel_core.training_graph.transformer import attention, norm
from mindspore import Tensor, nn, ops

from ms_ops.adapters.mindformers.swaps import NameSwap


class Shim(nn.Cell):
    """A subclass replaces the primitive of its name."""

    def __init__(self, *args: Any, **attributes: Any) -> None:
        super().__init__()
        self.scale = attributes.get("scale_value")

    def shard(self, *args: Any, **kwargs: Any) -> "Shim":
        return self

    add_prim_attr = recompute = shard


class FlashAttentionScore(Shim):
    """Causal and BNSD. The fourth result is the attention."""

    def construct(self, query: Tensor, key: Tensor, value: Tensor, *masks: Any) -> tuple[Tensor, ...]:
        batch, _, length, _ = query.shape
        grouped = query.reshape(batch, key.shape[1], -1, query.shape[-1])  # the heads that share a key, end to end
        scores = ops.BatchMatMul(transpose_b=True)(grouped, key).reshape(batch, -1, length, length) * self.scale
        weights = ops.softmax(scores + ops.triu(ops.full((length, length), -1e9, dtype=ms.float32), 1))
        mixed = ops.BatchMatMul()(weights.reshape(batch, key.shape[1], -1, length), value)
        return (mixed.reshape(batch, -1, length, value.shape[-1]),) * 4


class GroupedMatmul(Shim):
    """Every expert multiplies every row, and a mask keeps its own. The last argument says where each one's rows end."""

    def construct(self, rows: list[Tensor], weights: list[Tensor], *rest: Any) -> list[Tensor]:
        experts = (ops.arange(rows[0].shape[0]).reshape(-1, 1) >= rest[-1]).astype(ms.int32).sum(1, keepdims=True)
        total = 0
        for expert, weight in enumerate(ops.unstack(weights[0])):
            total = total + ops.matmul(rows[0], weight) * (experts == expert).astype(ms.float32)
        return [total]


class Swiglu(Shim):
    def construct(self, x: Tensor, dim: int = -1) -> Tensor:
        gate, value = ops.split(x, x.shape[dim] // 2, dim)
        return ops.sigmoid(gate) * gate * value


class Outer(Shim):
    def construct(self, column: Tensor, row: Tensor) -> Tensor:
        return ops.expand_dims(column, 1) * row


class TopkExt(Shim):
    def construct(self, x: Tensor, k: int) -> tuple[Tensor, Tensor]:
        return ops.topk(x, k)


class SortExt(Shim):
    def construct(self, x: Tensor, dim: int = -1) -> tuple[Tensor, Tensor]:
        return ops.sort(x, dim)


class IndexSelect(Shim):
    def construct(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        return ops.gather(x, index, dim)


class FmodScalar(Shim):
    def construct(self, x: Tensor, divisor: int) -> Tensor:
        return x % divisor


class CumsumExt(Shim):
    def construct(self, x: Tensor, dim: int) -> Tensor:
        return ops.cumsum(x, dim)


def _embedding(ids: Tensor, table: Tensor) -> Tensor:
    return ops.gather(table, ids, 0)


@functools.cache
def install() -> None:
    ms.mint.nn.functional.embedding = _embedding
    norm.FusedRMSNorm = norm.RMSNorm
    # mindformers rounds to float16 for the Ascend attention kernel, which would blur a float32 comparison.
    NameSwap(attention, "mstype", "float32", float16=ms.float32).apply()
    for name, module in list(sys.modules.items()):
        if name.startswith("mindformers.parallel_core.training_graph"):
            for shim in Shim.__subclasses__():
                if shim.__name__ in vars(module):
                    setattr(module, shim.__name__, shim)
