"""Permute and unpermute by a boolean map in which every token has the same number of choices, K.

That is the caller's to ensure, with `equal_choices`: CANN makes T * K rows whatever the map holds. A token's slots are
its choices by rising expert, so `sorted_indices` is what the plain permute gives for those ids.
"""

from __future__ import annotations

import numpy as np
from mindspore import Tensor, float32, int32, mint

from ... import library
from ...library import FLOATS, Call, Input, Output, Setting
from . import formulas
from .operators import permute, permute_grad, unpermute, unpermute_grad

_MAX_TOPK = 511  # CANN's source takes 512, but its documents do not
_MAX_SLOTS = 16_777_214
_MAX_EXPERTS = 32_768  # unpermute's gradient holds a row of the map, and one of the probs, in a core's 192 KB

_ANY_FLOAT, _MAP, _INDICES = Input(dtypes=FLOATS), Input(dtypes=["bool"]), Input(dtypes=["int32"])
_Gradients = tuple[Tensor | None, ...]


def equal_choices(per_token: np.ndarray, experts: int) -> int:
    """K, if every token has that many choices and CANN takes the sizes, and else 0."""
    topk = int(per_token[0]) if per_token.size else 0
    fits = topk <= _MAX_TOPK and per_token.size * topk <= _MAX_SLOTS and experts <= _MAX_EXPERTS
    return topk if fits and (per_token == topk).all() else 0


def takes_dtypes(of_tokens: str, of_probs: str) -> bool:
    return of_tokens == of_probs or (of_tokens, of_probs) == ("bfloat16", "float32")


def takes_probs(tokens: Tensor, probs: Tensor | None) -> bool:
    return probs is None or takes_dtypes(str(tokens.dtype).lower(), str(probs.dtype).lower())


def _check(call: Call) -> None:
    if "num_topk" in call.settings and "tokens" in call.sizes:
        call.sizes["rows"] = call.sizes["tokens"] * call.settings["num_topk"]


def _ids(routing_map: Tensor, topk: int) -> Tensor:
    """Each token's experts, in rising order."""
    return mint.sort(mint.logical_not(routing_map).astype(float32), dim=1, stable=True)[1][:, :topk]


def _chosen(probs: Tensor, ids: Tensor) -> Tensor:
    return mint.gather(probs.astype(float32), 1, ids)


def _by_column(chosen: Tensor, routing_map: Tensor, like: Tensor) -> Tensor:
    """The opposite of `_chosen`, with zeros for what was not chosen."""
    zeros = mint.zeros(routing_map.shape, dtype=float32)
    return mint.scatter(zeros, 1, _ids(routing_map, chosen.shape[1]), chosen).astype(like.dtype)


@library.operator(
    "ms_ops::moe_permute_with_map",
    "tokens[tokens hidden], routing_map[tokens experts], probs[tokens experts]"
    " -> permuted[rows hidden], permuted_probs[rows], sorted_indices[rows]",
    inputs={"tokens": _ANY_FLOAT, "routing_map": _MAP, "probs": _ANY_FLOAT},
    outputs={"permuted_probs": Output(like="probs", needs="probs"), "sorted_indices": Output(dtype="int32")},
    settings={"num_topk": Setting(library.positive)},
    check=_check,
)
def moe_permute_with_map(
    tokens: Tensor, routing_map: Tensor, probs: Tensor | None, num_topk: int
) -> tuple[Tensor, Tensor | None, Tensor]:
    ids = _ids(routing_map, num_topk)
    rows, sorted_indices = permute(tokens, ids)
    if probs is None:
        return rows, None, sorted_indices
    moved, _ = permute(_chosen(probs, ids).reshape((rows.shape[0], 1)), sorted_indices)
    return rows, formulas.flat(moved).astype(probs.dtype), sorted_indices


@library.operator(
    "ms_ops::moe_permute_with_map_grad",
    "permuted_grad[rows hidden], permuted_probs_grad[rows], sorted_indices[rows], routing_map[tokens experts]"
    " -> d_tokens[tokens hidden], d_probs[tokens experts]",
    inputs={
        "permuted_grad": _ANY_FLOAT,
        "permuted_probs_grad": _ANY_FLOAT,
        "sorted_indices": _INDICES,
        "routing_map": _MAP,
    },
    outputs={"d_probs": Output(like="permuted_probs_grad", needs="permuted_probs_grad")},
)
def moe_permute_with_map_grad(
    permuted_grad: Tensor, permuted_probs_grad: Tensor | None, sorted_indices: Tensor, routing_map: Tensor
) -> tuple[Tensor, Tensor | None]:
    rows, tokens = sorted_indices.shape[0], routing_map.shape[0]
    d_tokens = permute_grad(permuted_grad, sorted_indices, rows // tokens)
    if permuted_probs_grad is None:
        return d_tokens, None
    by_slot = unpermute(permuted_probs_grad.astype(float32).reshape((rows, 1)), sorted_indices)
    return d_tokens, _by_column(by_slot.reshape((tokens, rows // tokens)), routing_map, permuted_probs_grad)


_UNPERMUTE_INPUTS = {
    "permuted_tokens": _ANY_FLOAT,
    "sorted_indices": _INDICES,
    "routing_map": _MAP,
    "probs": _ANY_FLOAT,
}


@library.operator(
    "ms_ops::moe_unpermute_with_map",
    "permuted_tokens[rows hidden], sorted_indices[rows], routing_map[tokens experts], probs[tokens experts]"
    " -> unpermuted[tokens hidden], out_index[rows], token_ids[rows], chosen_probs[rows]",
    inputs=_UNPERMUTE_INPUTS,
    outputs={
        "out_index": Output(dtype="int32", scratch=True),
        "token_ids": Output(dtype="int32", scratch=True),
        "chosen_probs": Output(like="probs", scratch=True),
    },
)
def moe_unpermute_with_map(
    permuted_tokens: Tensor, sorted_indices: Tensor, routing_map: Tensor, probs: Tensor
) -> Tensor:
    ids = _ids(routing_map, sorted_indices.shape[0] // routing_map.shape[0])
    return unpermute(permuted_tokens, sorted_indices, _chosen(probs, ids))


@library.operator(
    "ms_ops::moe_unpermute_with_map_grad",
    "unpermuted_grad[tokens hidden], token_ids[rows], permuted_tokens[rows hidden], sorted_indices[rows],"
    " routing_map[tokens experts], probs[tokens experts] -> d_permuted[rows hidden], d_probs[tokens experts]",
    inputs=_UNPERMUTE_INPUTS | {"unpermuted_grad": _ANY_FLOAT, "token_ids": _INDICES},
    outputs={"d_probs": Output(like="probs")},
)
def moe_unpermute_with_map_grad(
    unpermuted_grad: Tensor,
    token_ids: Tensor,
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    routing_map: Tensor,
    probs: Tensor,
) -> tuple[Tensor, Tensor]:
    """`token_ids` is the token of each slot, which CANN asks for."""
    ids = _ids(routing_map, sorted_indices.shape[0] // routing_map.shape[0])
    d_rows, d_chosen = unpermute_grad(permuted_tokens, unpermuted_grad, sorted_indices, _chosen(probs, ids))
    return d_rows, _by_column(d_chosen, routing_map, probs)


OPERATORS = (moe_permute_with_map, moe_permute_with_map_grad, moe_unpermute_with_map, moe_unpermute_with_map_grad)
permute_with_map, _permute_with_map_grad = moe_permute_with_map.local(), moe_permute_with_map_grad.local()
unpermute_with_map, _unpermute_with_map_grad = moe_unpermute_with_map.local(), moe_unpermute_with_map_grad.local()


@moe_permute_with_map.backward
def _of_permute(d_rows: Tensor, d_row_probs: Tensor | None, routing_map: Tensor, sorted_indices: Tensor) -> _Gradients:
    d_tokens, d_probs = _permute_with_map_grad(d_rows, d_row_probs, sorted_indices, routing_map)
    return d_tokens, None, d_probs


@moe_unpermute_with_map.backward
def _of_unpermute(
    gradient: Tensor, permuted_tokens: Tensor, sorted_indices: Tensor, routing_map: Tensor, probs: Tensor
) -> _Gradients:
    slots = sorted_indices.shape[0]
    token_ids = mint.div(mint.arange(slots, dtype=int32), slots // routing_map.shape[0], rounding_mode="floor")
    d_rows, d_probs = _unpermute_with_map_grad(gradient, token_ids, permuted_tokens, sorted_indices, routing_map, probs)
    return d_rows, None, None, d_probs
