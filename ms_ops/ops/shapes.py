"""Sizes and shapes in code that also runs in graphs with dynamic shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mindspore import Tensor, int8, ops, uint8

from .. import library

# Primitives, which a graph compiles much faster than the functions and methods that wrap them.
reshape, transpose = library.reshape, ops.Transpose()


@ops.constexpr
def _product(sizes: Sequence[int]) -> int:
    return math.prod(sizes)


def _multiplied_out(sizes: Sequence[int]) -> int:
    count = 1
    for size in sizes:
        count = count * size
    return count


def element_count(shape: Sequence[int]) -> int:
    """`Tensor.size` would launch a kernel."""
    return _product(shape) if ops.isconstant(shape) else _multiplied_out(shape)


def surely_equal(size: int, other: int) -> bool:
    """False also where a graph cannot tell while it compiles."""
    return (not library.is_compiling() or ops.isconstant((size, other))) and size == other


def shaped_like(result: Tensor, model: Tensor) -> Tensor:
    """The shape is read after `result` is made. One that is read before a branch loses its constants behind it."""
    return reshape(result, (ops.depend(model, result) if library.is_compiling() else model).shape)


def choices_per_token(choices: Tensor) -> int:
    """K for a tensor of shape (T, K), and 1 for (T,)."""
    return (choices.shape + (1,))[1]


def has_bytes(tensor: Tensor) -> bool:
    """Whether it is quantised to 8 bits, and so has no gradient."""
    return tensor.dtype in (int8, uint8)
