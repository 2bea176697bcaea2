"""RoPE and its gradients, made of MindSpore's operators."""

from __future__ import annotations

from collections.abc import Callable

from mindspore import Tensor, mint, ops

from ..shapes import element_count, reshape, transpose
from .layouts import Regrouping

MODES = ("half", "interleave", "quarter", "interleave-half")
HALF, INTERLEAVE, QUARTER, INTERLEAVE_HALF = 0, 1, 2, 3
Gradients = tuple[Tensor, Tensor | None, Tensor | None]


def regrouped_table(table: Tensor, shapes: Regrouping) -> Tensor:
    repeated, _, of_tables = shapes
    return reshape(table if repeated is None else ops.broadcast_to(table, repeated), of_tables)


def _turned(tensor: Tensor, mode: int) -> Tensor:
    """(a, b) -> (-b, a) for every pair."""
    half, rows = tensor.shape[-1] // 2, element_count(tensor.shape[:-1])
    paired = tensor.reshape((rows, 2, half) if mode == HALF else (rows * half, 2, 1))
    return mint.cat((mint.neg(paired[:, 1:]), paired[:, :1]), 1).reshape(tensor.shape)


def _summed_like(products: Tensor, table: Tensor) -> Tensor:
    """Splits each axis into (copies, table size) and sums the copies, which needs no size at compile time."""
    full, kept = (1,) + products.shape, (1,) + table.shape
    split: tuple[int, ...] = ()
    for axis in (-4, -3, -2):  # a table size is 1 or the full one
        split = split + (full[axis] - kept[axis] + 1, kept[axis])
    return mint.sum(products.reshape(split + (full[-1],)), (0, 2, 4)).reshape(table.shape)


def rotated(x: Tensor, cos: Tensor, sin: Tensor, mode: int) -> Tensor:
    """This and the next two take the modes "half" and "interleave"."""
    return mint.add(x * cos, _turned(x, mode) * sin)


def table_gradients(dy: Tensor, cos: Tensor, x: Tensor, mode: int) -> tuple[Tensor, Tensor]:
    return _summed_like(dy * x, cos), _summed_like(dy * _turned(x, mode), cos)


def gradients(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None, mode: int) -> Gradients:
    dcos, dsin = (None, None) if x is None else table_gradients(dy, cos, x, mode)
    return mint.sub(dy * cos, _turned(dy * sin, mode)), dcos, dsin


def _swapped(tensor: Tensor | None, groups: tuple[int, int, int] | None) -> Tensor:
    """Views the head as `groups`, where -1 is the rest of it, and swaps the first two."""
    if groups is None or tensor is None:
        return tensor
    shape = tensor.shape
    grouped = _constant_grouping(shape, groups) if ops.isconstant(shape) else _grouping(shape, groups)
    return reshape(transpose(reshape(tensor, grouped), (0, 2, 1, 3)), shape)


def _grouping(shape: tuple[int, ...], groups: tuple[int, int, int]) -> tuple[int, ...]:
    first, second, third = groups
    rest = shape[-1] // -(first * second * third)
    sizes = (rest if first < 0 else first, rest if second < 0 else second, rest if third < 0 else third)
    return (element_count(shape[:-1]),) + sizes


_constant_grouping = ops.constexpr(_grouping)  # which takes a graph no time to compile
# "quarter" is "half" with the middle quarters of every tensor swapped. "interleave-half" is "half" with the even
# channels of x moved to the front.
_QUARTERS, _EVENS_FIRST, _EVENS_BACK = (2, 2, -1), (-1, 2, 1), (2, -1, 1)


def as_half(x: Tensor, cos: Tensor, sin: Tensor, mode: int, rotate: Callable[..., Tensor]) -> Tensor:
    of_x, of_others = (_QUARTERS, _QUARTERS) if mode == QUARTER else (_EVENS_FIRST, None)
    return _swapped(rotate(_swapped(x, of_x), _swapped(cos, of_others), _swapped(sin, of_others), HALF), of_others)


def gradients_as_half(
    dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None, mode: int, differentiate: Callable[..., Gradients]
) -> Gradients:
    of_x, of_dx, of_others = (_QUARTERS, _QUARTERS, _QUARTERS) if mode == QUARTER else (_EVENS_FIRST, _EVENS_BACK, None)
    cos, sin = _swapped(cos, of_others), _swapped(sin, of_others)
    dx, dcos, dsin = differentiate(_swapped(dy, of_others), cos, sin, _swapped(x, of_x), HALF)
    return _swapped(dx, of_dx), _swapped(dcos, of_others), _swapped(dsin, of_others)
