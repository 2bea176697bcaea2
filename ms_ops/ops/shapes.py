"""Sizes and shapes in code that also runs in graphs with dynamic shapes."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor, ops


def element_count(shape: Sequence[int]) -> int:
    """`Tensor.size` would launch a kernel."""
    count = 1
    for size in shape:
        count = count * size
    return count


def shaped_like(result: Tensor, model: Tensor) -> Tensor:
    """The shape is read after `result` is made. One that is read before a branch loses its constants behind it."""
    return ops.reshape(result, ops.depend(model, result).shape)


def choices_per_token(choices: Tensor) -> int:
    """K for a tensor of shape (T, K), and 1 for (T,)."""
    return (choices.shape + (1,))[1]
