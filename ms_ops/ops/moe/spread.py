"""Permute for a number of rows that a graph learns only as it runs.

An aclnn function cannot be given such a number as a setting, but it can read it from the shape of a tensor.
"""

from __future__ import annotations

from mindspore import Tensor, mint, ops

from ... import library
from ...library import Input, Output
from ..shapes import choices_per_token
from . import formulas
from .operators import MATRIX, SORTED, permute, permute_grad
from .shapes import check, rule, settings
from .with_ep import permute_with_ep


@library.operator(
    "ms_ops::moe_spread",
    rule,
    inputs={"tokens": MATRIX, "sorted_indices": SORTED, "permuted_tokens": Input(like="tokens", ranks=[2])},
    outputs={"permuted": Output(), "d_probs": Output(scratch=True)},
    settings=settings("num_topk"),
    check=check,
    zero_when_empty=True,
)
def moe_spread(
    tokens: Tensor, sorted_indices: Tensor, permuted_tokens: Tensor, num_topk: int, padded_mode: bool = False
) -> Tensor:
    """Copies each token to its rows. `permuted_tokens` gives the shape of the result, and is not read."""
    return formulas.spread(tokens, sorted_indices, permuted_tokens, num_topk)


@moe_spread.backward
def _of_spread(gradient: Tensor, sorted_indices: Tensor, num_topk: int) -> tuple[Tensor, None, None]:
    return permute_grad(gradient, sorted_indices, num_topk), None, None


_spread = moe_spread.local()


def permute_first_rows(tokens: Tensor, indices: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `permute`, in a graph. `count` is a variable, and 0 means no rows."""
    if library.device() != "Ascend":
        return permute_with_ep(tokens, indices, None, (0, count))[:2]
    _, sorted_indices = permute(ops.stop_gradient(tokens), indices, 1)  # for the sort alone
    like_rows = ops.stop_gradient(mint.empty((count, tokens.shape[1]), dtype=tokens.dtype))
    return _spread(tokens, sorted_indices, like_rows, choices_per_token(indices)), sorted_indices
