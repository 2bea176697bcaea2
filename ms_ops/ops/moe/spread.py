"""Permute for a number of rows that a graph learns only as it runs, which no aclnn function can be told.

So CANN permutes the tokens' numbers, all of them, and the first of those say which tokens to gather.
"""

from __future__ import annotations

import numpy as np
from mindspore import Tensor, float32, int32, mint, ops

from ... import library
from ...library import Input
from ..shapes import choices_per_token, element_count, reshape
from .operators import SORTED, TOKENS, permute, permute_grad
from .with_ep import permute_with_ep

_MAX_TOKENS = 2**24  # float32 holds their numbers exactly


@library.operator(
    "ms_ops::moe_spread",
    "tokens[tokens hidden], token_of_row[rows], sorted_indices[slots] -> permuted[rows hidden]",
    inputs={"tokens": TOKENS, "token_of_row": Input(dtypes=["int32"]), "sorted_indices": SORTED},
)
def _moe_spread(tokens: Tensor, token_of_row: Tensor, sorted_indices: Tensor, num_topk: int) -> Tensor:
    """A gather with permute's gradient, which sums a token's rows in float32 and in a fixed order."""
    return mint.index_select(tokens, 0, token_of_row)


@_moe_spread.backward
def _of_spread(gradient: Tensor, sorted_indices: Tensor, num_topk: int) -> tuple[Tensor, None, None]:
    return permute_grad(gradient, sorted_indices, num_topk), None, None


_spread = _moe_spread.local()


@ops.constexpr
def _numbers(count: int) -> Tensor:
    return Tensor(np.arange(count)[:, None], float32)


def permute_first_rows(tokens: Tensor, indices: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `permute`, in a graph. `count` is a variable, and 0 means no rows."""
    if library.device() != "Ascend" or not ops.isconstant(indices.shape) or not 0 < indices.shape[0] <= _MAX_TOKENS:
        return permute_with_ep(tokens, indices, None, (0, count))[:2]
    numbers, sorted_indices = permute(_numbers(indices.shape[0]), indices)
    by_row = reshape(ops.stop_gradient(numbers), (element_count(indices.shape),))
    token_of_row = ops.stop_gradient(ops.strided_slice(by_row, (0,), (count,), (1,)).astype(int32))
    return _spread(tokens, token_of_row, sorted_indices, choices_per_token(indices)), sorted_indices
