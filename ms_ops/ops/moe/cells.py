"""The MoE operators as Cells."""

from __future__ import annotations

from mindspore import Tensor

from ..cell import OperatorCell
from . import operators


class MoeTokenPermute(OperatorCell):
    """`moe_token_permute` as a Cell, called with `(tokens, indices)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> tokens, experts = ms.Tensor([[1], [2]], ms.float32), ms.Tensor([7, 3])
        >>> ms_ops.nn.MoeTokenPermute()(tokens, experts)[0].asnumpy().tolist()
        [[2.0], [1.0]]
    """

    def __init__(self, num_out_tokens: int | None = None, padded_mode: bool = False) -> None:
        super().__init__(operators.PERMUTE, num_out_tokens, padded_mode)

    def construct(self, tokens: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        return operators.permute((tokens, indices), self._settings)


class MoeTokenUnpermute(OperatorCell):
    """`moe_token_unpermute` as a Cell, called with `(permuted_tokens, sorted_indices, probs=None)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> rows, sorted_indices = ms.Tensor([[2], [1]], ms.float32), ms.Tensor([1, 0], ms.int32)
        >>> ms_ops.nn.MoeTokenUnpermute()(rows, sorted_indices).asnumpy().tolist()
        [[1.0], [2.0]]
    """

    def __init__(self, padded_mode: bool = False, restore_shape: None = None) -> None:
        super().__init__(operators.UNPERMUTE, padded_mode, restore_shape)

    def construct(self, permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None) -> Tensor:
        return operators.unpermute((permuted_tokens, sorted_indices, probs), self._settings)
