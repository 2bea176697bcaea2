"""Puts a backward function into the form that MindSpore accepts as a bprop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .arity import with_arity
from .private_api import zero_gradient
from .tuples import pairwise

Backward = Callable[[tuple[Any, ...], Any, Any], tuple[Any, ...]]


def or_zeros(gradient: Any, value: Any) -> Any:
    """A graph cannot add None to a gradient. It does drop these zeros, without running anything."""
    return zero_gradient(value) if gradient is None else gradient


def as_bprop(count: int, backward: Backward) -> Callable[..., tuple[Any, ...]]:
    """`backward(inputs, out, dout)` as the bprop of a primitive with `count` inputs."""

    def filled(inputs: tuple[Any, ...], out: Any, dout: Any) -> tuple[Any, ...]:
        return pairwise(or_zeros, backward(inputs, out, dout), inputs)

    return with_arity(count, filled, "out", "dout")
