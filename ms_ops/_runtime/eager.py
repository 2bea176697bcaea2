"""Plans an eager call on one rank's tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mindspore import Parameter, Tensor

from .._core.call import Argument, Call, NotATensor, TensorSpec, check_results, resolve
from .._core.precision import Precision, cast_arguments
from .._core.routes import body_route
from .._core.schema import Declaration, Function
from .._core.settings import parse_settings
from .autograd import RecordedCall
from .casting import shielded
from .gradients import has_gradient
from .private_api import (
    device_target,
    dtype_name,
    is_part_of_another,
    is_recording_gradients,
    needs_gradient,
    no_gradients,
)
from .routing import report, route_of, write_route
from .source import Source, tuple_of
from .values import Plan, cast, numbered, returned, settings_from, start_plan

# The quickest key that decides a plan: for each argument its dtype and shape, or its type if it is no Tensor.
_Described = tuple[tuple[object, tuple[int, ...]] | type, ...]


def plan(
    operator: Declaration,
    tensors: Sequence[object],
    settings: Sequence[object],
    precision: Precision | None = None,
    takes_detours: bool = True,
) -> Plan:
    """A user's call has a `precision`. One operator's call of another has none, and is never cast."""
    parsed, described = parse_settings(operator, settings), _described(tensors)
    reason = "" if operator.backward else reason_for_the_body(operator, tensors)
    return _plan(operator, described, parsed, precision, takes_detours, reason, device_target(), operator.revision)


def arguments_of(tensors: Sequence[object]) -> tuple[Argument, ...]:
    return tuple(map(_argument, _described(tensors)))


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
    if is_recording_gradients() or not all(isinstance(each, Parameter) for each in written.values()):
        return "a kernel would write to a copy of a reshaped tensor, and not tell autograd that a saved one has changed"
    return ""


@functools.lru_cache(4096)
def _plan(
    operator: Declaration,
    described: _Described,
    settings: tuple[object, ...],
    precision: Precision | None,
    takes_detours: bool,
    reason_for_the_body: str,
    device: str,
    revision: int,
) -> Plan:
    arguments, casts = cast_arguments(operator, tuple(map(_argument, described)), precision)
    call = resolve(operator, arguments, settings)
    route = body_route(call, reason_for_the_body) if reason_for_the_body else route_of(call, False, takes_detours)
    report(call, route)
    inner, tensors = Source(compiled=False), numbered("t", call.inputs)
    results = write_route(inner, call, route, tensors | settings_from(inner, call, ""))
    run = inner.function(f"{operator.label}_route", tensors.values(), tuple_of(results[name] for name in call.results))
    if route.steps is operator.body and not call.written:
        run = _verified_once(call, run)
    if call.written:
        run = run if route.is_kernel else no_gradients()(run)
    elif operator.backward or route.steps is not operator.body or not (has_gradient(call) or operator.is_only_a_body):
        run = RecordedCall(call, run, may_give_views=not route.is_kernel)

    source, parameters, values = start_plan(call, compiled=False)
    values = cast(source, values, casts.inputs)
    packed = source.call(run, *(values[name] for name in call.inputs))
    results = cast(source, {name: f"{packed}[{at}]" for at, name in enumerate(call.results)}, casts.outputs)
    result = returned(source, call, values, results)
    return shielded(precision, source.function(f"{operator.label}_plan", parameters, result))


def _verified_once(call: Call, run: Function) -> Function:
    is_verified = False

    def verified(*tensors: Tensor) -> object:
        nonlocal is_verified
        results: Sequence[object] = run(*tensors)  # type: ignore[assignment]
        if not is_verified:
            check_results(call, arguments_of(results))
            is_verified = True
        return results

    return verified


def _described(tensors: Sequence[object]) -> _Described:
    for each in tensors:
        if getattr(each, "init", None) is not None and isinstance(each, Tensor):
            _initialise(each)
    return tuple([(each.dtype, each.shape) if isinstance(each, Tensor) else type(each) for each in tensors])


def _initialise(tensor: Tensor) -> None:
    """As a Cell does with its Parameters. A kernel would read leftover memory."""
    problem = f"ms_ops: {getattr(tensor, 'name', 'a tensor')} has no values yet; load or initialise it"
    try:
        tensor.init_data()
    except RuntimeError as error:  # as for an argument of a function that is being differentiated
        raise ValueError(problem) from error
    if tensor.has_init:
        raise ValueError(problem)


def _argument(described: tuple[object, Sequence[int]] | type) -> Argument:
    if isinstance(described, tuple):
        return TensorSpec(dtype_name(described[0]), tuple(described[1]))
    return None if described is type(None) else NotATensor(described.__name__)
