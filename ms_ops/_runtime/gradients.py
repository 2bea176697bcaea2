"""Writes the call of an operator's backward function, in the forms that MindSpore accepts."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor

from .._core.call import Call
from .._core.schema import DIFFERENTIABLE, Function
from .private_api import GradientMarker, zero_gradient
from .source import Source, tuple_of
from .values import (
    Values,
    by_member,
    by_parameter,
    call_by_name,
    settings_from,
    stop_gradient,
    variables_as_a_tensor,
)


def has_gradient(call: Call) -> bool:
    return not call.written and any(spec.dtype in DIFFERENTIABLE for spec in call.outputs.values())


def _counted(gradients: object, count: int, problem: str) -> object:
    items = gradients if isinstance(gradients, (tuple, list)) else (gradients,)
    if len(items) != count:
        raise ValueError(problem)
    return items


def _or_zeros(gradient: Tensor | None, tensor: Tensor) -> Tensor:
    """A graph cannot add None to a gradient. It does drop these zeros, without running anything."""
    return zero_gradient(tensor) if gradient is None else gradient


def write_backward(source: Source, call: Call, values: Values, gradients: Values) -> Values:
    """The gradient, or None, of each input. `values` has the outputs too, and `gradients` has theirs."""
    operator = call.operator
    if operator.backward is None or not has_gradient(call):
        return dict.fromkeys(call.inputs, "None")
    upstream = by_parameter(call.declared_outputs, gradients)
    named = values | by_parameter((*call.declared_inputs, *call.declared_outputs), values)
    packed = call_by_name(
        source, operator.backward, named, [upstream[each.name] for each in operator.differentiable_outputs]
    )
    names = [each.name for each in (operator.inputs if len(operator.inputs) > 1 else call.declared_inputs)]
    problem = f"{operator.label}: backward must return a gradient or None for each of {', '.join(names[:9])}"
    items = source.call(_counted, packed, str(len(names)), source.constant(problem))
    is_one_tensor = len(operator.inputs) == 1 and not operator.list_count
    return by_member(source, call.declared_inputs, f"{items}[0]" if is_one_tensor else items, call.inputs)


def _or_zeros_each(source: Source, gradients: Values, values: Values) -> Values:
    return {name: source.call(_or_zeros, gradient, values[name]) for name, gradient in gradients.items()}


def bprop_of(
    call: Call, inputs: Sequence[str | None], outputs: Sequence[str], variables_at: int | None = None
) -> Function:
    """For a primitive. `inputs` has a tensor's name, or None for any other input."""
    source, parameters = Source(), [f"t{index}" for index in range(len(inputs))]
    values = {name: parameter for name, parameter in zip(inputs, parameters, strict=True) if name}
    values |= settings_from(source, call, "" if variables_at is None else parameters[variables_at])
    # Each is indexed here. A graph that passes two like tuples through one function may zero the second's items.
    indices = {name: f"[{at}]" * (len(outputs) > 1) for at, name in enumerate(outputs) if name in call.outputs}
    values |= {name: f"out{index}" for name, index in indices.items()}
    gradients = write_backward(source, call, values, {name: f"dout{index}" for name, index in indices.items()})
    filled = _or_zeros_each(source, gradients, values)
    items = [
        filled.get(name or "") or source.call(zero_gradient, each)
        for name, each in zip(inputs, parameters, strict=True)
    ]
    return source.function(f"{call.operator.label}_bprop", [*parameters, "out", "dout"], tuple_of(items))


def with_backward(source: Source, call: Call, values: Values, results: Values) -> Values:
    """Gives `results`, however a graph has made them, the backward function of the operator.

    So a detour never decides how a gradient is rounded, and a result that is made of nothing (zeros, for an empty
    window) stays in the backward graph, where other ranks may be waiting for it.
    """
    inner = Source()
    marked = {name: inner.let(f"marked[{at}]") for at, name in enumerate([*results, *call.inputs])}
    known = marked | settings_from(inner, call, "marked[-1]")
    gradients = write_backward(inner, call, known, {name: f"dout[{at}]" for at, name in enumerate(results)})
    items = [inner.call(zero_gradient, marked[name]) for name in results]
    items += _or_zeros_each(inner, {name: gradients[name] for name in call.inputs}, marked).values()
    carried = [values[name] for name in call.inputs]
    if call.variables:
        items.append(inner.call(zero_gradient, "marked[-1]"))
        carried.append(source.call(stop_gradient, variables_as_a_tensor(source, call, values)))
    return _marked(source, results, carried, inner, items)


def with_gradient_of(source: Source, results: Values, models: Values) -> Values:
    """`results`, whose gradients go to `models`. Of those, a graph computes only what their own gradients need."""
    inner = Source()
    items = [inner.call(zero_gradient, f"marked[{at}]") for at in range(len(results))]
    items += [f"dout[{at}]" for at in range(len(results))]
    return _marked(source, results, [models[name] for name in results], inner, items)


def _marked(source: Source, results: Values, carried: Sequence[str], inner: Source, gradients: Sequence[str]) -> Values:
    marker = GradientMarker(inner.function("bprop", ["marked", "out", "dout"], f"({tuple_of(gradients)},)"))
    stopped = [source.call(stop_gradient, each) for each in results.values()]  # `vmap` fails on a whole tuple
    marked = source.call(marker, tuple_of([*stopped, *carried]))
    return {name: source.let(f"{marked}[{at}]") for at, name in enumerate(results)}
