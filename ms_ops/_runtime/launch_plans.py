"""Makes the plans that the C++ launcher runs. One plan serves all the sizes for which Python would decide alike."""

from __future__ import annotations

import ctypes
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._core.c_types import DTYPE_NUMBERS
from .._core.call import Argument, Call, TensorSpec, shape_of
from .._core.precision import Precision
from .._core.schema import PLACEHOLDER, Declaration, Function, Size
from .._core.settings import parse_settings
from .._core.tracing import Instruction, Trace, TracedInt, Untraceable, is_plain, map_ints, untraced
from . import cpu, launcher, native
from .ascend import aclnn
from .casting import shielded
from .eager_calls import Conditions, Decision, arguments_of, write_eager_route
from .eager_gradients import backward_of, differentiable, fitted, readers
from .gradients import has_gradient
from .private_api import address_in_cann, no_gradients, type_id_of
from .routing import report
from .source import Source, tuple_of
from .steps import fixed_value
from .values import Plan, Values, cast, plan_parameters, results_of, returned, settings_from

_NUMBERS = "_numbers"


class _Spec(NamedTuple):
    type_id: int
    shape: list[int]  # places among the exported numbers


class _CpuKernel(NamedTuple):
    """This and the next are as in custom_kernels/launcher/kernels.h."""

    entry: int | None
    dtypes: list[str]
    texts: dict[str, str]
    int_lists: dict[str, list[int]]


class _AclnnKernel(NamedTuple):
    recipe: str
    get_workspace_size: int
    launch: int
    dtypes: list[int]
    inputs: list[int]
    outputs: list[int]


@dataclass
class LaunchPlan:
    """It has a kernel or steps. A call's tensors are numbered through its inputs that are present, then `outputs`."""

    label: str
    instructions: list[Instruction] = field(default_factory=list)
    exported: list[int] = field(default_factory=list)
    cpu: _CpuKernel | None = None
    aclnn: _AclnnKernel | None = None
    takes_views: bool = False
    checks_contents: bool = False
    written: list[int] = field(default_factory=list)
    # Takes the exported numbers and the tensor arguments, and returns what the operator does.
    steps: Function | None = None
    differentiates_steps: bool = False
    outputs: list[_Spec] = field(default_factory=list)
    # Shaped like what the operator returns: None, a place among `outputs`, or the complement of an argument's place.
    returned: object = None
    # Takes the exported numbers, the saved tensors, and the gradients of the `differentiable` outputs.
    backward: Function | None = None
    inputs: list[_Spec] = field(default_factory=list)  # which its gradients must be like
    fitted: Function | None = None  # takes an input's place, a gradient that is unlike it, and its shape
    differentiable: list[int] = field(default_factory=list)
    # Each tensor that may be saved, in rising order, with the inputs whose gradients need it.
    saved: dict[int, list[int]] = field(default_factory=dict)


class _TracedSource(Source):
    """Spells a traced int as an item of the function's first parameter."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(compiled=False)
        self._trace = trace

    def constant(self, value: Any) -> str:
        if isinstance(value, TracedInt):
            return f"{_NUMBERS}[{self._trace.export(value)}]"
        if any(isinstance(each, TracedInt) for each in _ints_in(value)):
            items = tuple_of(map(self.constant, value))
            return f"list({items})" if isinstance(value, list) else items
        return super().constant(value)


def _ints_in(value: object) -> list[int]:
    found: list[int] = []
    map_ints(found.append, value)
    return found


@functools.cache
def launcher_of(
    operator: Declaration, precision: Precision | None, takes_detours: bool, reason_for_the_body: str, revision: int
) -> Plan:
    conditions = Conditions(operator, precision, takes_detours, reason_for_the_body)

    def parted(given: Sequence[object]) -> tuple[Sequence[object], Sequence[object]]:
        count = len(given) - len(operator.settings)
        return given[:count], given[count:]

    def prepare(*given: object) -> tuple[object, ...]:
        tensors, settings = parted(given)
        parsed = parse_settings(operator, settings)
        arguments_of(tensors)  # which initialises them
        return (*tensors, *parsed)

    def plan(is_kept: bool, *given: object) -> LaunchPlan:
        tensors, settings = parted(given)
        return _plan(conditions, tensors, settings, is_kept)

    return launcher.new(plan, prepare, [each.variable for each in operator.settings])


def _plan(conditions: Conditions, tensors: Sequence[object], settings: Sequence[object], is_kept: bool) -> LaunchPlan:
    operator = conditions.operator
    parsed = parse_settings(operator, settings)
    arguments = arguments_of(tensors)
    exact = conditions.decide(arguments, parsed)
    report(exact.call, exact.route)
    if not is_kept:
        return _written(conditions, exact, Trace([]))
    shapes = [each.shape for each in arguments if isinstance(each, TensorSpec)]
    given = _ints_in(
        [shapes, [value for each, value in zip(operator.settings, settings, strict=True) if each.variable]]
    )
    try:
        trace = Trace(given)
        traced = _decide_on_traced(conditions, arguments, settings, iter(trace.given))
        if _summary(traced) != _summary(exact) or not all(map(is_plain, _passed_to_steps(traced))):
            raise Untraceable
        return _written(conditions, traced, trace)
    except Exception as error:  # Code that took the real sizes has done something that no traced int can do.
        logging.getLogger("ms_ops").debug("%s needs a plan for each shape: %r", operator.label, error)
    trace = Trace(given)
    for each in trace.given:
        int(each)  # which pins it
    return _written(conditions, exact, trace)


def _decide_on_traced(
    conditions: Conditions, arguments: Sequence[Argument], settings: Sequence[object], numbers: Any
) -> Decision:
    def traced(value: object) -> Any:
        return map_ints(lambda _: next(numbers), value)

    operator = conditions.operator
    specs = [each._replace(shape=traced(each.shape)) if isinstance(each, TensorSpec) else each for each in arguments]
    values = [
        traced(value) if each.variable else value for each, value in zip(operator.settings, settings, strict=True)
    ]
    return conditions.decide(specs, parse_settings(operator, values))


def _summary(decision: Decision) -> object:
    call = decision.call
    return decision.route, untraced([[*call.settings.values()], [spec.shape for spec in call.outputs.values()]])


def _passed_to_steps(decision: Decision) -> list[object]:
    call, steps = decision.call, decision.route.steps
    computed = [fixed_value(call, entry) for entry in (steps.fixed.values() if steps else ()) if callable(entry)]
    return [*call.settings.values(), *(each for each in computed if not isinstance(each, Size))]


def _written(conditions: Conditions, decision: Decision, trace: Trace) -> LaunchPlan:
    call, casts, route = decision
    plan = LaunchPlan(call.operator.label)
    if casts.inputs or casts.outputs:
        plan.steps, plan.differentiates_steps = _with_casts(conditions, decision, trace), True
    elif route.is_kernel:
        outputs = (_add_cpu_kernel if route.kind == "CPU kernel" else _add_aclnn_kernel)(plan, call, trace)
        plan.written = [at for at, name in enumerate(call.inputs) if name in call.written]
        _add_outputs(plan, call, outputs, trace)
    else:
        source, parameters, values = _start_steps(call, trace)
        result = returned(source, call, values, write_eager_route(source, decision, values))
        plan.steps = shielded(conditions.precision, source.function(f"{plan.label}_steps", parameters, result))
        plan.differentiates_steps = decision.differentiates_the_body or bool(call.written)
        if call.written:
            plan.steps = no_gradients()(plan.steps)
        elif not plan.differentiates_steps:
            _add_outputs(plan, call, call.results, trace)
    plan.instructions, plan.exported = list(trace.instructions), list(trace.exported)
    return plan


def _start_steps(call: Call, trace: Trace) -> tuple[Source, list[str], Values]:
    source, (tensors, _) = _TracedSource(trace), plan_parameters(call.operator, len(call.declared_inputs))
    values = {
        each.name: name for each, name in zip(call.declared_inputs, tensors, strict=True) if each.name in call.inputs
    }
    return source, [_NUMBERS, *tensors], values | settings_from(source, call, "")


def _with_casts(conditions: Conditions, decision: Decision, trace: Trace) -> Function:
    call, (operator, precision, takes_detours, reason) = decision.call, conditions
    source, parameters, values = _start_steps(call, trace)
    values = cast(source, values, decision.casts.inputs)
    arguments = [
        *(values.get(each.name, "None") for each in call.declared_inputs),
        *map(values.__getitem__, call.settings),
    ]
    packed = source.call(launcher_of(operator, None, takes_detours, reason, operator.revision), *arguments)
    results = cast(source, results_of(source, call, packed), decision.casts.outputs)
    result = returned(source, call, values, results)
    return shielded(precision, source.function(f"{operator.label}_cast", parameters, result))


def _dtypes(call: Call, outputs: Iterable[str]) -> list[str]:
    return [*(spec.dtype for spec in call.inputs.values()), *map(call.output_dtype, outputs)]


def _add_cpu_kernel(plan: LaunchPlan, call: Call, trace: Trace) -> list[str]:
    assert call.operator.cpu_kernel is not None
    outputs = [name for name in call.results if name in call.outputs]
    attributes = cpu.attributes(call, list(call.inputs), outputs, cpu.fixed_settings(call))
    plan.checks_contents = call.operator.cpu_kernel.checks_contents
    plan.cpu = _CpuKernel(
        entry=ctypes.cast(native.cpu_library().MsOpsOne, ctypes.c_void_p).value,
        dtypes=_dtypes(call, outputs),
        texts={name: value for name, value in attributes.items() if isinstance(value, str)},
        int_lists={name: [*map(trace.export, value)] for name, value in attributes.items() if isinstance(value, list)},
    )
    return outputs


def _add_aclnn_kernel(plan: LaunchPlan, call: Call, trace: Trace) -> list[str]:
    binding = call.operator.aclnn
    assert binding is not None
    inputs, outputs = aclnn.places(call, binding)
    made = [name for name in outputs if name in call.rule.dims or name != PLACEHOLDER]
    buffers = {name: at for at, name in enumerate([*call.inputs, *made])}
    plan.takes_views = binding.takes_views
    plan.aclnn = _AclnnKernel(
        recipe=aclnn.recipe(call, binding, inputs, outputs),
        get_workspace_size=address_in_cann(f"{binding.function}GetWorkspaceSize"),
        launch=address_in_cann(binding.function),
        dtypes=[DTYPE_NUMBERS[each] for each in _dtypes(call, made)],
        inputs=[buffers.get(name, -1) for name in inputs],
        outputs=[buffers.get(name, -1) for name in outputs],
    )
    return made


def _add_outputs(plan: LaunchPlan, call: Call, outputs: Sequence[str], trace: Trace) -> None:
    def spec(dtype: str, shape: Any) -> _Spec:
        return _Spec(type_id_of(dtype), [*map(trace.export, shape)])

    plan.outputs = [spec(call.output_dtype(name), shape_of(call.rule.dims[name], call.sizes)) for name in outputs]
    places = {name: at for at, name in enumerate(outputs) if name in call.outputs}
    plan.returned = _pattern(call, places | {e.name: ~at for at, e in enumerate(call.declared_inputs) if e.written})
    if call.operator.backward and has_gradient(call):
        tensors = {name: at for at, name in enumerate([*call.inputs, *outputs])}
        plan.backward = backward_of(_TracedSource(trace), call, [_NUMBERS])
        plan.inputs, plan.fitted = [spec(*each) for each in call.inputs.values()], functools.partial(fitted, call)
        plan.differentiable = [places[name] for name in differentiable(call)]
        plan.saved = {tensors[name]: inputs for name, inputs in readers(call).items()}


def _pattern(call: Call, places: Mapping[str, int]) -> object:
    items: list[object] = []
    for output in call.operator.outputs:
        members = [
            places[each.name] for each in call.declared_outputs if each.parameter == output.name and each.name in places
        ]
        items.append(None if not members else tuple(members) if output.is_list else members[0])
    return tuple(items) if len(items) > 1 else items[0]
