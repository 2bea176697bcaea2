"""Runs an eager call without the launcher, on the primitive that a graph would use. It plans every shape."""

from __future__ import annotations

import threading
from typing import Any

from mindspore import Tensor, ops

from .._core.schema import Function
from .casting import shielded
from .eager_calls import Conditions, Decision, write_eager_route
from .eager_gradients import backward_of, differentiable, fitted, readers
from .private_api import EagerFunction, is_recording_gradients, no_gradients, wait_for_eager_calls
from .routing import report
from .source import Source, tuple_of
from .values import Plan, cast, numbered, returned, settings_from, start_plan

_one_at_a_time = threading.Lock()


def plan(conditions: Conditions, decision: Decision) -> Plan:
    call, casts, route = decision
    report(call, route)
    label, inner, tensors = call.operator.label, Source(compiled=False), numbered("t", call.inputs)
    results = write_eager_route(inner, decision, tensors | settings_from(inner, call, ""))
    run = inner.function(f"{label}_route", tensors.values(), tuple_of(results[name] for name in call.results))
    if route.is_kernel:
        run = _alone(run)
    if call.written:
        run = run if route.is_kernel else no_gradients()(run)
    elif not decision.differentiates_the_body:
        run = _RecordedCall(decision, run)

    source, parameters, values = start_plan(call, compiled=False)
    values = cast(source, values, casts.inputs)
    packed = source.call(run, *(values[name] for name in call.inputs))
    results = cast(source, {name: f"{packed}[{at}]" for at, name in enumerate(call.results)}, casts.outputs)
    result = returned(source, call, values, results)
    return shielded(conditions.precision, source.function(f"{label}_plan", parameters, result))


def _alone(launch: Function) -> Function:
    """Calls that are under way together may get each other's results, or hide each other's errors."""

    def launch_alone(*tensors: Tensor) -> object:
        with _one_at_a_time:
            wait_for_eager_calls()
            results = launch(*tensors)
            wait_for_eager_calls()
        return results

    return launch_alone


class _RecordedCall:
    """`run` takes the inputs that are present, and returns a tuple of `call.results`. So does an instance.

    MindSpore's own record of a Custom primitive keeps every input and output, so that none may be overwritten, and is
    made on another thread, where non-reentrant recomputation cannot stop.
    """

    def __init__(self, decision: Decision, run: Function) -> None:
        self.call, self.run, self.may_give_views = decision.call, run, not decision.route.is_kernel
        self.readers, self.backward = readers(self.call), backward_of(Source(compiled=False), self.call)

    def __call__(self, *tensors: Tensor) -> object:
        if not is_recording_gradients():
            return self.run(*tensors)
        results = _Recorded.apply(self, *tensors)
        return results if isinstance(results, tuple) else (results,)


class _Recorded(EagerFunction):
    @staticmethod
    def forward(context: Any, recorded: _RecordedCall, *tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = recorded.run(*tensors)  # type: ignore[assignment]
        if recorded.may_give_views:  # and autograd would not let the caller write to one
            results = tuple(map(ops.stop_gradient, results))
        by_name = dict(zip([*recorded.call.inputs, *recorded.call.results], tensors + results, strict=True))
        needs_gradient = context.needs_input_grad[1:]
        names = [name for name, places in recorded.readers.items() if any(needs_gradient[at] for at in places)]
        context.recorded, context.names = recorded, names
        context.set_materialize_grads(False)
        context.save_for_backward(*(by_name[name] for name in names))
        return results if len(results) > 1 else results[0]

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        recorded, saved = context.recorded, dict(zip(context.names, context.saved_tensors, strict=True))
        upstream = dict(zip(recorded.call.results, gradients, strict=True))
        arguments = (*map(saved.get, recorded.readers), *map(upstream.get, differentiable(recorded.call)))
        results = zip(recorded.backward(*arguments), recorded.call.inputs.values(), strict=True)
        return None, *(
            fitted(recorded.call, at, each, spec.shape)
            if each is not None and context.needs_input_grad[1 + at]
            else None
            for at, (each, spec) in enumerate(results)
        )
