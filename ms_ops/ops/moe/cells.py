"""The MoE operators as Cells."""

from __future__ import annotations

from mindspore import Tensor

from ...parallel.graph import distributed
from ...parallel.sharded_cell import ShardedCell
from .operators import PERMUTE, UNPERMUTE

_permute, _unpermute = distributed(PERMUTE), distributed(UNPERMUTE)


class MoeTokenPermute(ShardedCell):
    """`moe_token_permute` as a Cell, called with `(tokens, indices)`.

    With `per_rank=True` the tokens may be split, and each rank sorts its own, as a data-parallel layer does. The rows
    and `sorted_indices` are then the ranks' results end to end, and `num_out_tokens` counts on each rank.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> tokens, experts = ms.Tensor([[1], [2]], ms.float32), ms.Tensor([7, 3])
        >>> ms_ops.nn.MoeTokenPermute()(tokens, experts)[0].asnumpy().tolist()
        [[2.0], [1.0]]
    """

    def __init__(self, num_out_tokens: int | None = None, padded_mode: bool = False, *, per_rank: bool = False) -> None:
        super().__init__(PERMUTE, num_out_tokens, padded_mode, per_rank=per_rank)

    def construct(self, tokens: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        return _permute((tokens, indices), self._arguments)


class MoeTokenUnpermute(ShardedCell):
    """`moe_token_unpermute` as a Cell, called with `(permuted_tokens, sorted_indices, probs=None)`.

    `per_rank=True` undoes a `MoeTokenPermute` that has it too.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> rows, sorted_indices = ms.Tensor([[2], [1]], ms.float32), ms.Tensor([1, 0], ms.int32)
        >>> ms_ops.nn.MoeTokenUnpermute()(rows, sorted_indices).asnumpy().tolist()
        [[1.0], [2.0]]
    """

    def __init__(self, padded_mode: bool = False, restore_shape: None = None, *, per_rank: bool = False) -> None:
        super().__init__(UNPERMUTE, padded_mode, restore_shape, per_rank=per_rank)

    def construct(self, permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None) -> Tensor:
        return _unpermute((permuted_tokens, sorted_indices, probs), self._arguments)
