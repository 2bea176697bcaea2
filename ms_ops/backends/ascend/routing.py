"""Picks the route of a call."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

from mindspore import mint, ops

from ...core.call import Call
from ...core.declaration import Dim
from ...core.routes import Detour
from .. import carried
from ..boundary import differentiable_as
from ..inference import Signature
from ..outputs import padded, unpadded
from ..private_api import dtype_of
from ..tuples import bare_if_single, pairwise
from . import aclnn
from .target import this_target

Launch = Callable[[Any, Any], Any]


def _has_empty_input(call: Call, target: object) -> bool:
    return any(0 in (spec.shape or ()) for spec in call.inputs.values())


def _when_empty(call: Call) -> Launch:
    return (call.operator.ascend.when_empty or zeros)(call)


EMPTY = Detour("empty input", "CANN promises nothing for a tensor without elements", _has_empty_input, _when_empty)


def detour_for(call: Call, direct: bool = False) -> Detour | None:
    detours = (EMPTY,) if direct else (EMPTY, *call.operator.ascend.detours)
    return next((each for each in detours if each.applies(call, this_target())), None)


def plan(call: Call, compiled: bool, direct: bool) -> Launch:
    """`direct` is for a detour that has prepared the tensors in a way that unknown sizes do not show."""
    if detour := detour_for(call, direct):
        _log(call.operator.label, detour)
        run = _checked_first(call, unpadded(call, detour.build(call)))
        return padded(call, differentiable_as(call, run, compiled))

    function = call.operator.ascend.aclnn
    if function is None or this_target().lacks_function(call):
        raise RuntimeError(f"{call.operator.label}: this CANN has no {function and function.function}; upgrade CANN")
    launch = aclnn.plan(call, function, compiled)
    if not call.is_static():
        launch = differentiable_as(call, _unless_empty(call, launch), compiled)
    return padded(call, launch)


@functools.cache
def _log(label: str, detour: Detour) -> None:
    message = "%s on Ascend %s takes the detour '%s': %s"
    logging.getLogger("ms_ops").info(message, label, this_target().chip.name, detour.name, detour.reason)


def _run_time_check(call: Call) -> Callable[[Any, Any], Any]:
    return carried.run_time_check(Signature.of(call, carried.carried_names(call, True)))


def _checked_first(call: Call, run: Launch) -> Launch:
    """A detour may reshape, which would hide sizes that do not fit. So those that are not known yet are checked."""
    if call.is_static():
        return run
    check = _run_time_check(call)

    def checked(tensors: Any, settings: Any) -> Any:
        return run((ops.depend(tensors[0], check(tensors, settings)[1]),) + tensors[1:], settings)

    return checked


def _unless_empty(call: Call, launch: Launch) -> Launch:
    when_empty = _checked_first(call, unpadded(call, _when_empty(call)))
    dynamic = tuple(index for index, spec in enumerate(call.arguments) if spec and None in (spec.shape or [None]))

    def guarded(tensors: Any, settings: Any) -> Any:
        smallest = tensors[dynamic[0]].size
        for index in dynamic[1:]:
            smallest = min(smallest, tensors[index].size)
        if smallest == 0:
            return when_empty(tensors, settings)
        return launch(tensors, settings)

    return guarded


def _zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    return mint.zeros(shape, dtype=dtype)


def zeros(call: Call) -> Launch:
    """Every output as zeros: a sum over nothing."""
    shapes = _output_shapes(call)
    dtypes = tuple(dtype_of(spec.dtype) for spec in call.outputs.values())

    def run(tensors: Any, settings: Any) -> Any:
        return bare_if_single(pairwise(_zeros, shapes(tensors, settings), dtypes))

    return padded(call, run)


def _shape_at(index: int, tensors: Any) -> tuple[int, ...]:
    return () if tensors[index] is None else tensors[index].shape


def _shape_from(places: Any, shapes: Any) -> tuple[int, ...]:
    shape: tuple[int, ...] = ()
    for place in places:
        shape = shape + (shapes[place[0]][place[1]],)
    return shape


def _output_shapes(call: Call) -> Launch:
    known = tuple(spec.shape for spec in call.outputs.values())
    names = [each.name for each in call.operator.inputs_for(len(call.arguments))]

    def constant(tensors: Any, settings: Any) -> Any:
        return known

    if call.is_static():
        return constant
    if not call.rule.dims:  # operators of several ranks shape each output like the input that gives its dtype
        likes = tuple(names.index(each.like) for each in call.operator.outputs)

        def like_inputs(tensors: Any, settings: Any) -> Any:
            return pairwise(_shape_at, likes, (tensors,) * len(likes))

        return like_inputs

    # Each size is found in an input's shape, or else in the carrier's, which comes last.
    places: dict[Dim, tuple[int, int]] = {dim: (-1, 1 + axis) for axis, dim in enumerate(call.derived_dims())}
    places |= {dim: (names.index(name), axis) for name in call.inputs for axis, dim in enumerate(call.rule.dims[name])}
    sources = tuple(tuple(places[dim] for dim in call.rule.dims[name]) for name in call.outputs)
    check, positions = _run_time_check(call), tuple(range(len(names)))

    def from_sizes(tensors: Any, settings: Any) -> Any:
        shapes = pairwise(_shape_at, positions, (tensors,) * len(positions)) + (check(tensors, settings)[1],)
        return pairwise(_shape_from, sources, (shapes,) * len(sources))

    return from_sizes
