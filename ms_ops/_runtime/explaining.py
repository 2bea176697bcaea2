"""Puts the route of a call into words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._core.call import TensorSpec, resolve
from .._core.precision import cast_arguments
from .._core.routes import body_route
from .._core.schema import Declaration
from .._core.settings import parse_settings
from .ascend.target import this_target
from .casting import eager_precision
from .dispatch import write_tensors
from .eager import arguments_of, reason_for_the_body
from .gradients import has_gradient
from .private_api import device_target
from .routing import route_of
from .source import Source, tuple_of


def flat_arguments(
    operator: Declaration, arguments: Sequence[object], keywords: Mapping[str, object]
) -> tuple[Sequence[object], list[object]]:
    """The tensors and the settings, as a plan takes them."""
    try:
        bound = operator.signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{operator.label}: {error}") from None
    bound.apply_defaults()
    source, names = Source(), [each.name for each in operator.inputs]
    flatten = source.function("flatten", names, tuple_of(write_tensors(source, operator)))
    tensors: Sequence[object] = flatten(*(bound.arguments[name] for name in names))  # type: ignore[assignment]
    return tensors, [bound.arguments[each.name] for each in operator.settings]


def explanation(operator: Declaration, arguments: Sequence[object], keywords: Mapping[str, object]) -> str:
    tensors, settings = flat_arguments(operator, arguments, keywords)
    specs, casts = cast_arguments(operator, arguments_of(tensors), eager_precision())
    call = resolve(operator, specs, parse_settings(operator, settings))
    reason = reason_for_the_body(operator, tensors)
    route = body_route(call, reason) if reason else route_of(call, compiled=False)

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
