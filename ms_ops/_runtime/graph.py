"""Plans a call on one rank's tensors while a graph compiles."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mindspore import Parameter, ops

from .._core.call import Argument, Call, TensorSpec, check_results, resolve
from .._core.dimensions import ANY_AXES, TextRule
from .._core.precision import Precision, cast_arguments
from .._core.routes import body_route, empty_route
from .._core.schema import Declaration
from .._core.settings import parse_settings
from . import dynamic
from .gradients import has_gradient, with_backward, with_gradient_of
from .private_api import device_target
from .private_capture import is_tracing
from .routing import report, route_of, write_route
from .source import Source
from .steps import write_steps
from .values import Plan, Values, cast, depend, returned, start_plan, verified

_reshape = ops.Reshape()


def plan(
    operator: Declaration,
    arguments: tuple[Argument, ...],
    settings: Sequence[object],
    precision: Precision | None = None,
    takes_detours: bool = True,
) -> Plan:
    """A user's call has a `precision`. One operator's call of another has none, and is never cast."""
    parsed = parse_settings(operator, settings)
    return _plan(
        operator, arguments, parsed, precision, takes_detours, device_target(), is_tracing(), operator.revision
    )


@functools.lru_cache(4096)
def _plan(
    operator: Declaration,
    arguments: tuple[Argument, ...],
    settings: tuple[object, ...],
    precision: Precision | None,
    takes_detours: bool,
    device: str,
    is_traced: bool,
    revision: int,
) -> Plan:
    arguments, casts = cast_arguments(operator, arguments, precision)
    call = resolve(operator, arguments, settings)
    if operator.static_ranks and not call.rule.dims:
        call.refuse("the rank of every tensor must be known when the graph compiles")
    source, parameters, values = start_plan(call, compiled=True)
    require_parameters(source, call, values)
    values = cast(source, values, casts.inputs)
    if precision and device == "Ascend" and call.variables:
        # A user's variable may be an input of the graph. A card's graph aborts on that unless the host reads it first.
        values, _ = dynamic.checked_first(source, call, values, on_host=True)
    lacks_a_rank = any(isinstance(each, TensorSpec) and each.shape is None for each in arguments)
    if lacks_a_rank and device == "Ascend" and (padded := _at_full_rank(call)):
        results = _write_at_full_rank(source, call, padded, values)
    elif vectors := _as_vectors(call):
        results = _write_as_vectors(source, call, vectors, values)
    else:
        results = _write(source, call, values, takes_detours)
    result = returned(source, call, values, cast(source, results, casts.outputs))
    return source.function(f"{operator.label}_plan", parameters, result)


def require_parameters(source: Source, call: Call, values: Values) -> None:
    for name in call.written:
        problem = (
            f"{call.operator.label}: in a graph {name} must be a Parameter, got a view or another Tensor, where the "
            "write would be lost. Auto-parallel hands over a copy too, unless shard() gives the Parameter's own "
            "layout, and so does a model cast by to_float, unless the Parameter is passed by position."
        )
        source.line(f"if not isinstance({values[name]}, {source.constant(Parameter)}):")
        source.line(f"    raise TypeError({source.constant(problem)})")


def _write(source: Source, call: Call, values: Values, takes_detours: bool = True) -> Values:
    route, operator = route_of(call, True, takes_detours), call.operator
    if is_tracing() and has_gradient(call) and not operator.backward:
        # A trace differentiates the optimized graph, which has lost the mark that lends a kernel the body's gradient.
        route = body_route(call, "it is traced, and the operator has no backward function")
    report(call, route)
    if operator.list_count and device_target() == "Ascend":
        # The gradient of a tensor that goes straight into a tuple would skip the in-place writes to it.
        members = [each.name for each in call.declared_inputs if each.is_list and not each.written]
        values = values | {
            name: source.call(_reshape, values[name], f"{values[name]}.shape") for name in members if name in values
        }
    may_be_empty = route.kind == "aclnn function" and not call.is_static
    launch = functools.partial(write_route, source, call, route, values)
    if may_be_empty:
        when_empty = functools.partial(write_route, source, call, empty_route(call), values)
        results = dynamic.unless_empty(source, call, values, launch, when_empty)
    else:
        results = launch()
    if route.kind == "body" and not call.written:  # Its dtypes may be those that amp has chosen.
        results = verified(source, results, call.outputs, functools.partial(check_results, call, dtypes=False))
    if not has_gradient(call):
        return results
    if operator.backward:  # which a bare primitive has as its bprop, if it takes every tensor
        omits = route.kind == "aclnn function" and operator.aclnn and operator.aclnn.omitted(call)
        is_bare = route.is_kernel and not may_be_empty and not omits
        return results if is_bare else with_backward(source, call, values, results)
    if route.steps is operator.body:
        return results
    return with_gradient_of(source, results, write_steps(source, call, operator.body, values))


def _as_vectors(call: Call) -> Call | None:
    """Where C++ gives the dtype, a graph takes an output of rank 0 for a Python number."""
    operator, tensors = call.operator, (call.inputs | call.outputs).values()
    if not (operator.cpu_kernel or operator.aclnn) or call.written or any(spec.shape != () for spec in tensors):
        return None
    if any(1 not in each.ranks for each in call.declared_inputs):
        return None
    vectors = [spec and TensorSpec(_reshapable(spec.dtype), (1,)) for spec in call.arguments]
    padded = resolve(operator, vectors, list(call.settings.values()))
    return padded if all(spec.shape == (1,) for spec in padded.outputs.values()) else None


def _reshapable(dtype: str) -> str:
    return "float32" if dtype == "bfloat16" else dtype  # no CPU graph can reshape bfloat16


def _write_as_vectors(source: Source, call: Call, vectors: Call, values: Values) -> Values:
    values = cast(source, values, {name: spec.dtype for name, spec in vectors.inputs.items()})
    values |= {name: source.call(ops.expand_dims, values[name], "0") for name in call.inputs}
    results = {name: source.call(ops.squeeze, each, "0") for name, each in _write(source, vectors, values).items()}
    return cast(source, results, {name: spec.dtype for name, spec in call.outputs.items()})


def _at_full_rank(call: Call) -> Call | None:
    """Gives tensors of unknown rank their highest one. MindSpore misreads shapes of unknown length, even silently."""
    inputs, rule = [each for each in call.declared_inputs if each.name in call.inputs], call.operator.rule
    if not call.operator.aclnn or call.written or not all(each.pads_at or len(each.ranks) == 1 for each in inputs):
        return None
    padded = call.with_shapes({each.name: (None,) * each.ranks[-1] for each in inputs})
    if isinstance(rule, TextRule) and any(len(each.ranks) > 1 for each in inputs):
        of_any_rank = [each.name for each in call.declared_outputs if ANY_AXES in "".join(rule.outputs[each.parameter])]
        if not all(_shape_model(padded, name) for name in of_any_rank if name in call.outputs):
            return None
    return padded


def _shape_model(padded: Call, output: str) -> str | None:
    """An input that may have been padded, and that this output is shaped like."""
    dims = padded.rule.dims
    inputs = (each.name for each in padded.declared_inputs if len(each.ranks) > 1 and each.name in padded.inputs)
    return next((name for name in inputs if dims[name] == dims[output]), None)


def _write_at_full_rank(source: Source, call: Call, padded: Call, values: Values) -> Values:
    shapes = dynamic.ask_shapes(source, call, values, "inputs", [len(padded.shape(name)) for name in call.inputs])
    reshaped = {
        name: source.call(_reshape, values[name], shape) for name, shape in zip(call.inputs, shapes, strict=True)
    }
    results = _write(source, padded, values | reshaped)
    for name, result in results.items():
        if model := _shape_model(padded, name):
            # Read after the result is made. A shape that is read before a branch loses its constants behind it.
            results[name] = source.call(_reshape, result, f"{source.call(depend, values[model], result)}.shape")
    return results
