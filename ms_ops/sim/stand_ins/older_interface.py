"""Operators that MindSpore launches by name, through aclop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._stand_in import older_stand_in
from ._formula import Array, axes, put, wide


def _register(**formulas: Callable[..., Any]) -> None:
    """For operators with one output, whose shape says all that their attributes do."""

    def running(function: Callable[..., Any]) -> Callable[..., None]:
        def run(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
            with np.errstate(all="ignore"):
                put(outputs[0], function(*map(wide, inputs)))

        return run

    for name, function in formulas.items():
        older_stand_in(name)(running(function))


def _reduction(function: Callable[..., Array]) -> Callable[[Array, Array], Array]:
    return lambda x, dims: function(x, axes(dims.ravel().tolist(), x))


def _segment_sum(x: Array, segments: Array, count: Array) -> Array:
    """A negative segment drops its row."""
    sums = np.zeros((count.item(), *x.shape[segments.ndim :]), x.dtype)
    np.add.at(sums, segments[segments >= 0], x[segments >= 0])
    return sums


def _scatter_nd(indices: Array, updates: Array, shape: Array) -> Array:
    sums = np.zeros(shape, updates.dtype)
    np.add.at(sums, tuple(np.moveaxis(indices, -1, 0)), updates)
    return sums


def _scatter_update(x: Array, indices: Array, updates: Array) -> Array:
    x[tuple(np.moveaxis(indices, -1, 0))] = updates
    return x


_register(
    Addcdiv=lambda x, a, b, value: x + value * a / b,
    Addcmul=lambda x, a, b, value: x + value * a * b,
    Div=np.divide,
    FloorDiv=np.floor_divide,
    FloorMod=np.remainder,
    Mod=np.fmod,
    Pow=np.power,
    Range=lambda start, end, step: np.arange(start.item(), end.item(), step.item()),
    ReciprocalGrad=lambda y, dy: -dy * y * y,
    ReduceMax=_reduction(np.max),
    ReduceMean=_reduction(np.mean),
    ReduceMin=_reduction(np.min),
    ReduceProd=_reduction(np.prod),
    ReluGrad=lambda dy, x: np.where(x > 0, dy, 0),
    ScatterNd=_scatter_nd,
    Select=np.where,
    TensorScatterUpdate=_scatter_update,
    UnsortedSegmentSum=_segment_sum,
)
