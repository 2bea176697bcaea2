"""Picks the route of a call."""

from __future__ import annotations

import functools
import logging
from typing import Any

from mindspore import Tensor, ops

from ...core.call import Call
from ...core.routes import Detour, Launch
from ..arity import mapping
from ..boundary import differentiable_as
from ..outputs import padded, unpadded
from ..private_capture import inlined
from . import aclnn
from .dynamic import checked_first, unless_empty, zeros
from .target import this_target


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
    launch = _routed(call, compiled, direct)
    if not (compiled and call.operator.variadic):
        return launch
    as_views = mapping(len(call.inputs), _as_a_view)

    def after_earlier_writes(tensors: Any, settings: Any) -> Any:
        """The gradient of a tensor that goes straight into a tuple would skip the in-place writes to it."""
        return launch(as_views(*tensors), settings)

    return after_earlier_writes


def _as_a_view(tensor: Tensor) -> Tensor:
    return ops.reshape(tensor, tensor.shape)


def _routed(call: Call, compiled: bool, direct: bool) -> Launch:
    if detour := detour_for(call, direct):
        _log(call.operator.label, detour)
        run = checked_first(call, unpadded(call, inlined(detour.build(call))))
        return padded(call, differentiable_as(call, run) if compiled else run)

    function = call.operator.ascend.aclnn
    if function is None or this_target().lacks_function(call):
        raise RuntimeError(f"{call.operator.label}: this CANN has no {function and function.function}; upgrade CANN")
    launch = aclnn.plan(call, function, compiled)
    if not call.is_static():
        launch = differentiable_as(call, unless_empty(call, launch, unpadded(call, _when_empty(call))))
    return padded(call, launch)


@functools.cache
def _log(label: str, detour: Detour) -> None:
    message = "%s on Ascend %s takes the detour '%s': %s"
    logging.getLogger("ms_ops").info(message, label, this_target().chip.name, detour.name, detour.reason)
