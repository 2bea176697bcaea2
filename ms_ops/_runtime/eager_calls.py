"""What the launcher and the fallback share: reading an eager call's tensors, and deciding how to carry it out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mindspore import Tensor

from .._core.call import Argument, Call, NotATensor, Shape, TensorSpec, check_results, resolve
from .._core.precision import Casts, Precision, cast_arguments
from .._core.routes import Route, body_route
from .._core.schema import Declaration
from .gradients import has_gradient
from .private_api import dtype_name
from .routing import route_of, write_route
from .source import Source, tuple_of
from .values import Values


class Decision(NamedTuple):
    call: Call
    casts: Casts
    route: Route

    @property
    def differentiates_the_body(self) -> bool:
        """Whether autograd follows the route's own steps. Otherwise the call is at most one step of it."""
        operator = self.call.operator
        is_derived = self.route.steps is operator.body and not operator.backward
        return is_derived and (has_gradient(self.call) or operator.is_only_a_body)


class Conditions(NamedTuple):
    """All that a plan depends on, beside its arguments and the device."""

    operator: Declaration
    precision: Precision | None
    takes_detours: bool
    reason_for_the_body: str

    def decide(self, arguments: Sequence[Argument], settings: Sequence[object]) -> Decision:
        """Raises the errors of a bad call. `settings` are parsed."""
        arguments, casts = cast_arguments(self.operator, arguments, self.precision)
        call, reason = resolve(self.operator, arguments, settings), self.reason_for_the_body
        return Decision(call, casts, body_route(call, reason) if reason else route_of(call, False, self.takes_detours))


def write_eager_route(source: Source, decision: Decision, values: Values) -> Values:
    """As `write_route`. The first results of a body are compared with the declaration."""
    call, results = decision.call, write_route(source, decision.call, decision.route, values)
    if decision.route.steps is not call.operator.body or call.written:
        return results
    unverified = [call]

    def verify(tensors: Sequence[object], shapes: Sequence[Shape]) -> None:
        outputs = {name: spec._replace(shape=shapes[at]) for at, (name, spec) in enumerate(call.outputs.items())}
        check_results(replace(call, outputs=outputs), arguments_of(tensors))
        unverified.clear()

    shapes = source.constant(tuple(spec.shape for spec in call.outputs.values()))
    verifying = f"{source.constant(verify)}({tuple_of(results[name] for name in call.outputs)}, {shapes})"
    source.line(f"if {source.constant(unverified.__len__)}(): {verifying}")
    return results


def arguments_of(tensors: Sequence[object]) -> tuple[Argument, ...]:
    return tuple(map(_argument, tensors))


def _argument(tensor: object) -> Argument:
    if not isinstance(tensor, Tensor):
        return None if tensor is None else NotATensor(type(tensor).__name__)
    if tensor.init is not None:
        _initialise(tensor)
    return TensorSpec(dtype_name(tensor.dtype), tuple(tensor.shape))


def _initialise(tensor: Tensor) -> None:
    """As a Cell does with its Parameters. A kernel would read leftover memory."""
    problem = f"ms_ops: {getattr(tensor, 'name', 'a tensor')} has no values yet; load or initialise it"
    try:
        tensor.init_data()
    except RuntimeError as error:  # as for an argument of a function that is being differentiated
        raise ValueError(problem) from error
    if tensor.has_init:
        raise ValueError(problem)
