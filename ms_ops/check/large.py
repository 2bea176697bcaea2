"""Sizes at which CANN takes another path: on both sides of each limit of its kernels that small tensors never reach."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from mindspore import Tensor, mint

import ms_ops

from .trial import Answer

# Above 400,000 bytes a copy is a kernel, which CANN may replay from its cache.
_COPIED = 100_001
# More than the cores of any chip, so that one core steps from a position to the next.
_POSITIONS = 49


def _tensor_move(x: Tensor) -> Tensor:
    return ms_ops.tensor_move(x)


def _sums_of_one(a: Tensor, b: Tensor) -> Tensor:
    return mint.cat((ms_ops.add_n((a,)), ms_ops.add_n((b,))))


def _nsa_compress(label: str, block: int, heads: int, head: int) -> Answer:
    def ours(x: Tensor, weight: Tensor) -> Tensor:
        return ms_ops.nsa_compress(x, weight, block, block, actual_seq_len=(2 * block,))

    def formula(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.einsum("cjnd,jn->cnd", x.reshape(2, block, heads, head), weight)

    return Answer(f"nsa_compress {label}", ours, formula, [(2 * block, heads, head), (block, heads)], np.float16)


def _rope(label: str, batch: int, heads: int) -> Answer:
    tables = np.random.default_rng(1).uniform(-1, 1, (2, _POSITIONS, 1, 1, 128)).astype(np.float32)
    cos, sin = Tensor(tables[0]), Tensor(tables[1])

    def ours(x: Tensor) -> Tensor:
        return ms_ops.rotary_position_embedding(x, cos, sin)

    def formula(x: np.ndarray) -> np.ndarray:
        return x * tables[0] + np.concatenate((-x[..., 64:], x[..., :64]), -1) * tables[1]

    answer = Answer(f"rotary_position_embedding {label}", ours, formula, [(_POSITIONS, batch, heads, 128)])
    return replace(answer, calls=1, compiled=(False,))  # x has 100 MB


def answers(device: str) -> list[Answer]:
    everywhere = [
        Answer("tensor_move of 400 KB", _tensor_move, lambda x: x, [(_COPIED,)], calls=8),
        Answer(
            "add_n of one tensor of 400 KB",
            _sums_of_one,
            lambda a, b: np.concatenate((a, b)),
            [(_COPIED,), (_COPIED + 2,)],
            calls=8,
        ),
        _nsa_compress("within the repeat limit", block=16, heads=15, head=32),
        _nsa_compress("past the repeat limit", block=32, heads=8, head=32),
    ]
    if device != "Ascend":
        return everywhere
    return [*everywhere, _rope("at the stride limit", 32, 128), _rope("past the stride limit", 17, 241)]
