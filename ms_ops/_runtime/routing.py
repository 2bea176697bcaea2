"""Finds the route of a call on this process's device, and writes it."""

from __future__ import annotations

import functools
import logging
import warnings

from .._core.call import Call
from .._core.routes import MISSING_FUNCTION, Route, choose_route
from . import cpu, dynamic
from .ascend import aclnn
from .ascend.target import this_target
from .private_api import device_target
from .source import Source
from .steps import write_steps
from .values import Values


def route_of(call: Call, compiled: bool, takes_detours: bool = True) -> Route:
    device = device_target()
    if device not in ("CPU", "Ascend"):
        raise RuntimeError(f"{call.operator.label}: ms_ops runs on CPU and Ascend, but the device is {device}")
    return choose_route(call, this_target() if device == "Ascend" else None, compiled, takes_detours)


def report(call: Call, route: Route) -> None:
    if device_target() == "Ascend" and not route.is_kernel and not call.operator.is_only_a_body:
        _report_once(call.operator.label, route.name if route.kind == "detour" else "body", route.reason)


@functools.cache
def _report_once(label: str, name: str, reason: str) -> None:
    logging.getLogger("ms_ops").info(
        "%s on Ascend %s takes the detour '%s': %s", label, this_target().chip, name, reason
    )
    if name == MISSING_FUNCTION:
        warnings.warn(f"{label}: {reason}, so MindSpore's operators do the work", RuntimeWarning, stacklevel=2)


def write_route(source: Source, call: Call, route: Route, values: Values) -> Values:
    """Returns `call.results`."""
    if route.is_kernel:
        return (cpu if route.kind == "CPU kernel" else aclnn).write_launch(source, call, values)
    values, derived = dynamic.checked_first(source, call, values)
    if route.steps is None:
        return dynamic.write_zeros(source, call, values)
    return write_steps(source, call, route.steps, values, derived)
