"""Puts the route of a call into words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._core.call import TensorSpec
from .._core.schema import Declaration
from .._core.settings import parse_settings
from . import dtensors
from .ascend.target import this_target
from .casting import eager_precision
from .dispatch import flat_arguments
from .eager import reason_for_the_body
from .eager_calls import Conditions, arguments_of
from .gradients import has_gradient
from .private_api import device_target


def explanation(operator: Declaration, arguments: Sequence[object], keywords: Mapping[str, object]) -> str:
    tensors, settings = flat_arguments(operator, arguments, keywords)
    if dtensors.any_among(tensors):
        dtensors.refuse("explain")
    conditions = Conditions(operator, eager_precision(), True, reason_for_the_body(operator, tensors))
    call, casts, route = conditions.decide(arguments_of(tensors), parse_settings(operator, settings))

    def listed(specs: Mapping[str, TensorSpec]) -> str:
        return ", ".join(f"{name} {spec.dtype}{list(spec.shape or ())}" for name, spec in specs.items())

    if operator.backward:
        gradient = "the backward function"
    else:
        gradient = "that of the body" if operator.is_only_a_body else "that of the body, which runs when one is wanted"
    lines = {
        "inputs": listed(call.inputs),
        "settings": ", ".join(f"{name}={value!r}" for name, value in call.settings.items()),
        "casts": ", ".join(f"{name} to {dtype}" for name, dtype in (*casts.inputs.items(), *casts.outputs.items())),
        "outputs": listed(call.outputs),
        "route": f"the {route.kind} {route.name!r}" if route.kind != "body" else "the body",
        "because": route.reason,
        "gradient": gradient if has_gradient(call) else "none",
    }
    device = "CPU" if device_target() == "CPU" else f"Ascend {this_target().chip}"
    return "\n".join([f"{operator.name} on {device}", *(f"  {key}: {text}" for key, text in lines.items() if text)])
