"""The backward functions of the MoE operators, which are made of each other."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor, ops

from ... import library
from ..add_n import local_add_n
from ..shapes import choices_per_token, has_bytes, reshape
from . import operators, with_ep
from .operators import permute, permute_grad, unpermute, unpermute_grad
from .with_ep import permute_with_ep, permute_with_ep_grad, probs_by_slot, unpermute_with_ep, unpermute_with_ep_grad

Gradients = tuple[Tensor | None, ...]


@operators.moe_token_permute.backward
def _of_permute(d_rows: Tensor, indices: Tensor, sorted_indices: Tensor) -> Gradients:
    return permute_grad(d_rows, sorted_indices, choices_per_token(indices)), None


@operators.moe_token_permute_grad.backward
def _of_permute_grad(gradient: Tensor, permuted_grad: Tensor, sorted_indices: Tensor, num_topk: int) -> Gradients:
    every_row = (0, permuted_grad.shape[0])
    if library.is_compiling():
        return unpermute_with_ep_grad(gradient, sorted_indices, permuted_grad, None, num_topk, every_row)[0], None
    # An eager call has not saved the rows. Sorting a permutation's values puts each slot in the row that it names.
    as_experts = reshape(sorted_indices, (gradient.shape[0], num_topk))
    if every_row[1] == 0:  # which permute would take for all
        return permute_with_ep(gradient, as_experts, None, every_row)[0], None
    return permute(gradient, as_experts, every_row[1])[0], None


@operators.moe_token_unpermute.backward
def _of_unpermute(gradient: Tensor, permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None) -> Gradients:
    d_rows, d_probs = unpermute_grad(permuted_tokens, gradient, sorted_indices, probs)
    return d_rows, None, d_probs


@operators.moe_token_unpermute_grad.backward
def of_unpermute_grad(
    for_rows: Tensor,
    for_probs: Tensor | None,
    permuted_tokens: Tensor,
    unpermuted_grad: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
) -> Gradients:
    through_rows = unpermute(for_rows, sorted_indices, probs)
    if probs is None:
        return None, through_rows, None, None
    d_rows, d_probs = unpermute_grad(for_rows, unpermuted_grad, sorted_indices, for_probs)
    return d_rows, local_add_n((through_rows, unpermute(permuted_tokens, sorted_indices, for_probs))), None, d_probs


@with_ep.moe_token_permute_with_ep.backward
def _of_permute_with_ep(
    d_rows: Tensor,
    d_row_probs: Tensor | None,
    tokens: Tensor,
    indices: Tensor,
    probs: Tensor | None,
    sorted_indices: Tensor,
    row_range: Sequence[int],
) -> Gradients:
    topk = choices_per_token(indices)
    if has_bytes(tokens):
        d_tokens, d_probs = None, probs_by_slot(d_row_probs, sorted_indices, topk, row_range)
    else:
        d_tokens, d_probs = permute_with_ep_grad(d_rows, sorted_indices, d_row_probs, topk, row_range)
    if probs is not None and d_probs is not None and (not ops.isconstant(probs.ndim) or probs.ndim == 1):
        d_probs = d_probs.reshape(probs.shape)
    return d_tokens, None, d_probs


@with_ep.moe_token_permute_with_ep_grad.backward
def _of_permute_with_ep_grad(
    for_tokens: Tensor,
    for_probs: Tensor | None,
    permuted_grad: Tensor,
    sorted_indices: Tensor,
    num_topk: int,
    row_range: Sequence[int],
) -> Gradients:
    if for_probs is None:
        d_rows, _ = unpermute_with_ep_grad(for_tokens, sorted_indices, permuted_grad, None, num_topk, row_range)
        return d_rows, None, None
    # Sorting a permutation's values puts each slot in the row that it names.
    as_experts = sorted_indices.reshape(for_probs.shape)
    d_rows, _, d_row_probs = permute_with_ep(for_tokens, as_experts, for_probs, row_range)
    return d_rows, None, d_row_probs


@with_ep.moe_token_unpermute_with_ep.backward
def _of_unpermute_with_ep(
    gradient: Tensor,
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
    num_topk: int,
    row_range: Sequence[int],
) -> Gradients:
    d_rows, d_probs = unpermute_with_ep_grad(gradient, sorted_indices, permuted_tokens, probs, num_topk, row_range)
    return d_rows, None, d_probs


@with_ep.moe_token_unpermute_with_ep_grad.backward
def _of_unpermute_with_ep_grad(
    for_rows: Tensor,
    for_probs: Tensor | None,
    unpermuted_grad: Tensor,
    sorted_indices: Tensor,
    permuted_tokens: Tensor,
    probs: Tensor | None,
    num_topk: int,
    row_range: Sequence[int],
) -> Gradients:
    through_rows = unpermute_with_ep(for_rows, sorted_indices, probs, num_topk, row_range)
    if probs is None:
        return through_rows, None, None, None
    through_probs = unpermute_with_ep(permuted_tokens, sorted_indices, for_probs, num_topk, row_range)
    d_rows, d_probs = unpermute_with_ep_grad(unpermuted_grad, sorted_indices, for_rows, for_probs, num_topk, row_range)
    return local_add_n((through_rows, through_probs)), None, d_rows, d_probs
