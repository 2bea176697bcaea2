"""Writes the call of a body, a detour or any other function that is made of other operators."""

from __future__ import annotations

from collections.abc import Callable

from .._core.call import Call
from .._core.schema import Size, Steps
from .source import Source
from .values import Values, by_parameter, call_by_name, cast, results_of, stop_gradient

_HALF = ("float16", "bfloat16")


def fixed_value(call: Call, value: object) -> object:
    """An entry of `fixed`, as far as it is known before the call runs."""
    value = value(call) if callable(value) else value
    return call.sizes.get(value.dim, value) if isinstance(value, Size) else value


def input_with(call: Call, size: Size) -> tuple[str, int] | None:
    """An input and an axis of it that have this size."""
    holders = (name for name in call.inputs if size.dim in call.rule.dims.get(name, ()))
    return next(((name, list(call.rule.dims[name]).index(size.dim)) for name in holders), None)


def write_steps(
    source: Source, call: Call, steps: Steps, values: Values, derived: Callable[[str], str] | None = None
) -> Values:
    """Returns `call.results`. `derived` gives a size that no input has, and that is known only as the graph runs."""
    widen = steps.widen(call) if callable(steps.widen) else steps.widen
    written, used = call.written, [each.name for each in call.declared_inputs if each.parameter in steps.parameters]
    read = [name for name in used if name in call.inputs and name not in written]
    if written:  # No gradient passes an operator that writes in place.
        values = values | {name: source.call(stop_gradient, values[name]) for name in read}
    if widen:
        values = cast(source, values, {name: "float32" for name in read if call.inputs[name].dtype in _HALF})
    named = values | by_parameter(call.declared_inputs, values)
    for name, entry in steps.fixed.items():
        value = fixed_value(call, entry)
        if not isinstance(value, Size):
            named[name] = source.constant(value)
        elif place := input_with(call, value):
            named[name] = source.let(f"{values[place[0]]}.shape[{place[1]}]")
        elif derived and value.dim in call.derived_dims():
            named[name] = derived(value.dim)
        else:
            call.refuse(f"fixed asks for the size of {value.dim!r}, which no tensor of this call has")
    results = results_of(source, call, call_by_name(source, steps, named))
    narrow = {name: spec.dtype for name, spec in call.outputs.items() if spec.dtype in _HALF}
    return cast(source, results, narrow) if widen else results
