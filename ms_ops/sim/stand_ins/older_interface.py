"""Operators that MindSpore launches by name, through aclop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._stand_in import older_stand_in
from ._formula import Array, axes, choose, put, refuse, wide
from .indexing import gather_nd
from .reductions import norm
from .sampling import dropout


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
    AbsGrad=lambda x, dy: dy * np.sign(x),
    Addcdiv=lambda x, a, b, value: x + value * a / b,
    Addcmul=lambda x, a, b, value: x + value * a * b,
    ArgMaxV2=lambda x, axis: x.argmax(axis.item()),
    DivNoNan=lambda x, y: np.where(y == 0, 0, x / y),
    DropOutDoMask=lambda x, mask, keep: dropout(x, mask, 1 - keep.item()),
    FloorMod=np.remainder,
    GatherNd=lambda x, indices: gather_nd(x, indices, True),
    IsNan=np.isnan,
    Mod=np.fmod,
    Pad=np.pad,
    Range=lambda start, end, step: np.arange(start.item(), end.item(), step.item()),
    ReciprocalGrad=lambda y, dy: -dy * y * y,
    ReduceMean=_reduction(np.mean),
    ReduceProd=_reduction(np.prod),
    ScatterNd=_scatter_nd,
    TensorScatterUpdate=_scatter_update,
    UnsortedSegmentSum=_segment_sum,
)


@older_stand_in("LpNormV2")
def lp_norm(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    refuse(epsilon=attributes["epsilon"])
    put(outputs[0], norm(wide(inputs[0]), attributes["p"], attributes.get("axes", []), attributes["keepdim"]))


@older_stand_in("Tril")
def tril(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    put(outputs[0], np.tril(inputs[0], attributes["diagonal"]))


@older_stand_in("Sort")
def sort(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    x, axis = inputs[0], attributes["axis"]
    if attributes["descending"]:  # flipped twice, so that equal values keep their order
        order = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, "stable"), axis)
    else:
        order = x.argsort(axis, "stable")
    put(outputs[0], np.take_along_axis(x, order, axis))
    put(outputs[1], order)


def _channels_last(x: Array, attributes: dict[str, Any]) -> Array:
    return x.swapaxes(choose("data_format", attributes["data_format"], {"NCHW": 1, "NHWC": -1}), -1)


@older_stand_in("BiasAdd")
def bias_add(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    _channels_last(outputs[0], attributes)[...] = _channels_last(wide(inputs[0]), attributes) + wide(inputs[1])


@older_stand_in("BiasAddGrad")
def bias_add_backward(inputs: list[Array], outputs: list[Array], attributes: dict[str, Any]) -> None:
    put(outputs[0], _channels_last(wide(inputs[0]), attributes).reshape(-1, outputs[0].size).sum(0))
