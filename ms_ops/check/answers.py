"""What each operator must give, as a NumPy formula. The shapes suit every chip, so CANN's own kernels are checked."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, ops

import ms_ops

from .trial import Answer

_EXPERTS = Tensor(np.array([[1, 2], [3, 1], [2, 3]], np.int32))
_ROW_OF_SLOT = np.array([0, 2, 4, 1, 3, 5], np.int32)
_TOKEN_OF_ROW = [0, 1, 0, 2, 1, 2]
_SORTED = Tensor(_ROW_OF_SLOT)

# For a head of 8: the channel that each output channel takes from x, and its signed partner, counted from 1.
_ROTATIONS = {
    "half": ([1, 2, 3, 4, 5, 6, 7, 8], [-5, -6, -7, -8, 1, 2, 3, 4]),
    "interleave": ([1, 2, 3, 4, 5, 6, 7, 8], [-2, 1, -4, 3, -6, 5, -8, 7]),
    "quarter": ([1, 2, 3, 4, 5, 6, 7, 8], [-3, -4, 1, 2, -7, -8, 5, 6]),
    "interleave-half": ([1, 3, 5, 7, 2, 4, 6, 8], [-2, -4, -6, -8, 1, 3, 5, 7]),
}


def _rope(mode: str) -> Answer:
    own, partner = map(np.array, _ROTATIONS[mode])

    def ours(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return ms_ops.rotary_position_embedding(x, cos, sin, mode)

    def formula(x: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> np.ndarray:
        return x[..., own - 1] * cos + np.sign(partner) * x[..., abs(partner) - 1] * sin

    return Answer(f"rotary_position_embedding {mode}", ours, formula, [(2, 3, 2, 8), (1, 3, 1, 8), (1, 3, 1, 8)])


def _add_n(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return ms_ops.add_n((a, b, c))


def _permute(tokens: Tensor) -> Tensor:
    return ms_ops.moe_token_permute(tokens, _EXPERTS)[0]


def _unpermute(rows: Tensor, probs: Tensor) -> Tensor:
    return ms_ops.moe_token_unpermute(rows, _SORTED, probs)


def _permute_with_ep(tokens: Tensor) -> Tensor:
    return ms_ops.moe_token_permute_with_ep(tokens, _EXPERTS, row_range=(1, 5))[0]


def _unpermute_with_ep(rows: Tensor, probs: Tensor) -> Tensor:
    return ms_ops.moe_token_unpermute_with_ep(rows, _SORTED, probs, num_topk=2, row_range=(1, 5))


def _combined(rows: np.ndarray, probs: np.ndarray) -> np.ndarray:
    return np.einsum("tk,tkh->th", probs, rows[_ROW_OF_SLOT].reshape(3, 2, -1))


def _nsa_compress(x: Tensor, weight: Tensor) -> Tensor:
    return ms_ops.nsa_compress(x, weight, 16, 16, actual_seq_len=(16, 35))


def _l2_normalize(x: Tensor) -> Tensor:
    return ms_ops.l2_normalize(x, (0, 2))


def _in_training_reduce(x: Tensor) -> tuple[Tensor, Tensor]:
    return ms_ops.in_training_reduce_v2(x)


def _added(sums: tuple[Tensor, Tensor], x: Tensor) -> Tensor:
    return sums[0] + sums[1]


def _tensor_move(x: Tensor) -> Tensor:
    return ms_ops.tensor_move(x)


def _with_a_gradient(assigned: Tensor, x: Tensor) -> Tensor:
    return assigned - ops.stop_gradient(x) + x


def _assign(dtype: Any) -> Answer:
    target = Parameter(np.zeros((2, 8), dtype), name="target", requires_grad=False)

    def ours(x: Tensor) -> Tensor:
        return ms_ops.assign(target, x)

    return Answer("assign", ours, lambda x: x, [(2, 8)], finish=_with_a_gradient)


_STATELESS = [
    *map(_rope, _ROTATIONS),
    Answer("add_n", _add_n, lambda a, b, c: a + b + c, [(2, 8)] * 3),
    Answer("moe_token_permute", _permute, lambda tokens: tokens[_TOKEN_OF_ROW], [(3, 8)]),
    Answer("moe_token_unpermute", _unpermute, _combined, [(6, 8), (3, 2)]),
    Answer("moe_token_permute_with_ep", _permute_with_ep, lambda tokens: tokens[_TOKEN_OF_ROW[1:5]], [(3, 8)]),
    Answer(
        "moe_token_unpermute_with_ep",
        _unpermute_with_ep,
        lambda rows, probs: _combined(np.pad(rows, ((1, 1), (0, 0))), probs),
        [(4, 8), (3, 2)],
    ),
    Answer(
        "nsa_compress",
        _nsa_compress,
        lambda x, weight: np.einsum("cjnd,jn->cnd", x[:32].reshape(2, 16, 1, 16), weight),
        [(35, 1, 16), (16, 1)],
        np.float16,
    ),
    Answer("l2_normalize", _l2_normalize, lambda x: x / np.sqrt((x * x).sum((0, 2), keepdims=True)), [(2, 3, 8)]),
    Answer(
        "in_training_reduce_v2",
        _in_training_reduce,
        lambda x: (x + x * x).sum(2, keepdims=True),
        [(2, 3, 8)],
        output_dtype=np.float32,
        finish=_added,
    ),
    Answer("tensor_move", _tensor_move, lambda x: x, [(2, 8)]),
]


def in_dtype(dtype: Any) -> list[Answer]:
    """Every operator, for inputs of one dtype."""
    return [replace(answer, dtype=dtype) for answer in (*_STATELESS, _assign(dtype))]


def answers() -> list[Answer]:
    """Every operator, in a dtype that its kernel takes."""
    return [*_STATELESS, _assign(np.float32)]
