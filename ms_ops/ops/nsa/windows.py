"""Where the windows of packed sequences lie, and the compression as a gather and a sum."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from mindspore import Tensor, int64, mint, ops

from ..private_primitives import index_add, tuple_to_tensor


@ops.constexpr
def constant_starts(ends: Sequence[int], block: int, stride: int) -> Tensor:
    """The first row of each window."""
    starts = (range(begin, end - block + 1, stride) for begin, end in zip((0, *ends), ends, strict=False))
    return Tensor(np.fromiter(itertools.chain(*starts), np.int64))


def computed_starts(ends: tuple[int, ...], block: int, stride: int, count: int) -> Tensor:
    """For `ends` that a graph learns only as it runs."""
    offsets = tuple_to_tensor((0,) + ends, int64)
    begins, lengths = offsets[:-1], offsets[1:] - offsets[:-1]
    counts = mint.clamp(mint.div(lengths - block, stride, rounding_mode="floor") + 1, min=0)
    totals, windows = mint.cumsum(counts, 0), mint.arange(count, dtype=int64)
    passed = totals.reshape((1, totals.shape[0])) <= windows.reshape((windows.shape[0], 1))
    sequences = mint.sum(passed.astype(int64), 1)
    return mint.index_select(begins - (totals - counts) * stride, 0, sequences) + windows * stride


def _blocks(input: Tensor, starts: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """The rows of all windows end to end, and their values by window."""
    windows = starts.shape[0]
    rows = (starts.reshape((windows, 1)) + mint.arange(block, dtype=int64)).reshape((windows * block,))
    return rows, mint.index_select(input, 0, rows).reshape((windows, block, input.shape[1], input.shape[2]))


def compressed(input: Tensor, weight: Tensor, starts: Tensor, block: int) -> Tensor:
    return mint.sum(_blocks(input, starts, block)[1] * weight.reshape((block, input.shape[1], 1)), 1)


def gradients(output_grad: Tensor, input: Tensor, weight: Tensor, starts: Tensor, block: int) -> tuple[Tensor, Tensor]:
    rows, blocks = _blocks(input, starts, block)
    windows, heads, head = starts.shape[0], input.shape[1], input.shape[2]
    gradient = output_grad.reshape((windows, 1, heads, head))
    by_row = (gradient * weight.reshape((block, heads, 1))).reshape((windows * block, heads, head))
    return index_add(mint.zeros_like(input), 0, rows, by_row), mint.sum(blocks * gradient, (0, 3))
