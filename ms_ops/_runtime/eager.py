"""Gives an eager call on one rank's tensors to the launcher, or else to the fallback."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mindspore import Parameter, Tensor

from .._core.precision import Precision
from .._core.schema import Declaration
from .._core.settings import parse_settings
from . import dtensors, fallback, launch_plans, launcher
from .eager_calls import Conditions, arguments_of
from .private_api import device_target, is_part_of_another, is_recording_gradients, needs_gradient
from .values import Plan


def plan(
    operator: Declaration,
    tensors: Sequence[object],
    settings: Sequence[object],
    precision: Precision | None = None,
    takes_detours: bool = True,
) -> Plan:
    """A user's call has a `precision`. One operator's call of another has none, and is never cast."""
    if dtensors.any_among(tensors):
        dtensors.refuse(operator.label)
    reason = "" if operator.backward else reason_for_the_body(operator, tensors)
    if launcher.is_in_use():
        return launch_plans.launcher_of(operator, precision, takes_detours, reason, operator.revision)
    parsed, conditions = parse_settings(operator, settings), Conditions(operator, precision, takes_detours, reason)
    return _fallback_plan(conditions, arguments_of(tensors), parsed, device_target(), operator.revision)


@functools.lru_cache(4096)
def _fallback_plan(
    conditions: Conditions, arguments: tuple[object, ...], settings: tuple[object, ...], device: str, revision: int
) -> Plan:
    return fallback.plan(conditions, conditions.decide(arguments, settings))  # type: ignore[arg-type]


def reason_for_the_body(operator: Declaration, tensors: Sequence[object]) -> str:
    """Why these tensors cannot take the route that their shapes give, if they cannot."""
    if not operator.is_in_place:
        is_derived = operator.backward is None and not operator.is_only_a_body and operator.differentiable_outputs
        wants_it = is_derived and is_recording_gradients() and needs_gradient(*tensors)
        return "a gradient is wanted, and the operator has no backward function" if wants_it else ""
    pairs = zip(operator.inputs_for(len(tensors)), tensors, strict=False)
    written = {each.name: tensor for each, tensor in pairs if each.written and isinstance(tensor, Tensor)}
    if name := next((name for name, tensor in written.items() if is_part_of_another(tensor)), None):
        raise ValueError(
            f"{operator.label}: {name} must be a whole tensor, got a view of part of one, or in another order. "
            "MindSpore would lose the write; use `tensor[index] = value`."
        )
    if launcher.is_in_use():
        return ""
    if is_recording_gradients() or not all(isinstance(each, Parameter) for each in written.values()):
        return (
            "ops.Custom would write to a copy of a reshaped tensor, and not tell autograd that a saved one has changed"
        )
    return ""
