"""Chooses what carries out a call: a kernel, a detour or the operator's body."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .call import Call
from .schema import Steps, Target


class Route(NamedTuple):
    kind: Literal["CPU kernel", "aclnn function", "detour", "body"]
    name: str
    reason: str
    steps: Steps | None = None  # None for a kernel, and for the detour that gives zeros

    @property
    def is_kernel(self) -> bool:
        return self.kind in ("CPU kernel", "aclnn function")


MISSING_FUNCTION = "missing function"
EMPTY_INPUT = "empty input"


def has_empty_input(call: Call) -> bool:
    return any(0 in (spec.shape or ()) for spec in call.inputs.values())


def body_route(call: Call, reason: str) -> Route:
    return Route("body", call.operator.body.function.__name__, reason, call.operator.body)


def empty_route(call: Call) -> Route:
    """For a call with an input that is empty, or that turns out to be."""
    gives_zeros = not call.written and (call.operator.zero_when_empty or _only_empty_outputs(call))
    reason = "CANN promises nothing for a tensor without elements"
    return Route("detour", EMPTY_INPUT, reason, None if gives_zeros else call.operator.body)


def _only_empty_outputs(call: Call) -> bool:
    rule, size = call.rule, 0 if has_empty_input(call) else None
    if not rule.dims:
        return False
    axes = (axis for name in call.inputs for axis in zip(rule.dims[name], call.shape(name), strict=True))
    suspects = {rule.like.get(str(dim), dim) for dim, each in axes if each == size}
    return all(0 in call.shape(name) or suspects <= set(rule.dims[name]) for name in call.outputs)


def choose_route(call: Call, target: Target | None, compiled: bool, takes_detours: bool = True) -> Route:
    """`target` is None on CPU."""
    operator, body = call.operator, call.operator.body
    kernel: Route | None = None
    if target is None:
        if operator.cpu_kernel:
            kernel = Route("CPU kernel", operator.cpu_kernel.name, "the device is the CPU")
    elif has_empty_input(call) and not operator.is_only_a_body:
        return empty_route(call)
    else:
        detours = operator.detours if call.rule.dims and takes_detours else ()
        if detour := next(
            (each for each in detours if not (compiled and each.eager_only) and each.when(call, target)), None
        ):
            return Route("detour", detour.name, detour.reason, detour.steps)
        if operator.aclnn:
            kernel = Route("aclnn function", operator.aclnn.function, "no detour applies")
    if kernel is None:
        return body_route(call, f"no {'aclnn function' if target else 'CPU kernel'} is bound")
    if compiled and any(spec.shape == () for spec in call.outputs.values()) and not operator.is_in_place:
        return Route("detour", "rank 0", "a graph takes a kernel's result of rank 0 for a Python number", body)
    if target and operator.aclnn:
        if target.lacks_kernel(call):
            return Route("detour", MISSING_FUNCTION, f"this CANN has no {kernel.name} for this chip", body)
        if call.variables or not call.rule.dims:
            return Route("detour", "variable", "a setting or a rank is known only as the graph runs", body)
        if operator.aclnn.lacks_a_size(call):
            return Route("detour", "variable", "the function needs a size that none of its tensors has", body)
    return kernel
