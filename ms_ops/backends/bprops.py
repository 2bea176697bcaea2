"""Puts a backward function into the form that MindSpore accepts as a bprop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .private_api import zero_gradient
from .tuples import pairwise

Backward = Callable[[tuple[Any, ...], Any, Any], tuple[Any, ...]]


def or_zeros(gradient: Any, value: Any) -> Any:
    return zero_gradient(value) if gradient is None else gradient


def with_zeros(backward: Backward) -> Backward:
    """A graph cannot add None to a gradient. It does drop these zeros, without running anything."""

    def filled(inputs: tuple[Any, ...], out: Any, dout: Any) -> tuple[Any, ...]:
        return pairwise(or_zeros, backward(inputs, out, dout), inputs)

    return filled


def with_arity(count: int, backward: Backward) -> Callable[..., tuple[Any, ...]]:
    """`backward(inputs, out, dout)` as a function of `count` inputs, `out` and `dout`: no graph takes `*args` here."""

    def one(a: Any, out: Any, dout: Any) -> tuple[Any, ...]:
        return backward((a,), out, dout)

    def two(a: Any, b: Any, out: Any, dout: Any) -> tuple[Any, ...]:
        return backward((a, b), out, dout)

    def three(a: Any, b: Any, c: Any, out: Any, dout: Any) -> tuple[Any, ...]:
        return backward((a, b, c), out, dout)

    def four(a: Any, b: Any, c: Any, d: Any, out: Any, dout: Any) -> tuple[Any, ...]:
        return backward((a, b, c, d), out, dout)

    def five(a: Any, b: Any, c: Any, d: Any, e: Any, out: Any, dout: Any) -> tuple[Any, ...]:
        return backward((a, b, c, d, e), out, dout)

    def six(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, out: Any, dout: Any) -> tuple[Any, ...]:
        return backward((a, b, c, d, e, f), out, dout)

    def seven(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, out: Any, dout: Any) -> tuple[Any, ...]:
        return backward((a, b, c, d, e, f, g), out, dout)

    choices: tuple[Callable[..., tuple[Any, ...]], ...] = (one, two, three, four, five, six, seven)
    return choices[count - 1]
