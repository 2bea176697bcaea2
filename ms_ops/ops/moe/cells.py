"""The MoE operators as Cells."""

from __future__ import annotations

from mindspore import Tensor

from ..cell import OperatorCell
from . import operators


class MoeTokenPermute(OperatorCell):
    """`moe_token_permute` as a Cell, called with `(tokens, indices)`."""

    def __init__(self, num_out_tokens: int | None = None, padded_mode: bool = False) -> None:
        super().__init__(operators.PERMUTE, num_out_tokens, padded_mode)

    def construct(self, tokens: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        return operators.permute((tokens, indices), self._settings)


class MoeTokenUnpermute(OperatorCell):
    """`moe_token_unpermute` as a Cell, called with `(permuted_tokens, sorted_indices, probs=None)`."""

    def __init__(self, padded_mode: bool = False, restore_shape: None = None) -> None:
        super().__init__(operators.UNPERMUTE, padded_mode, restore_shape)

    def construct(self, permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None) -> Tensor:
        return operators.unpermute((permuted_tokens, sorted_indices, probs), self._settings)
