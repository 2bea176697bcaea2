"""Checks each call against its declaration and hands it to the device's back end."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from mindspore import Parameter, Tensor, bfloat16, float32, ops

from ..core.call import Argument, Call, NotATensor, TensorSpec, resolve
from ..core.declaration import Operator
from ..core.precision import Precision, casts_for
from ..core.routes import Launch
from ..core.settings import UNKNOWN, parse_settings
from . import cpu, native, private_vmap
from .ascend import routing
from .ascend.dynamic import at_full_rank, checked_first
from .autograd import recorded
from .casting import shielded, with_casts
from .private_api import Planner, device_target, dtype_name
from .private_capture import inlined

Arguments = tuple[Argument, ...]

# Now rather than at the first call, because a graph loaded from MindIR needs our shape inference too.
native.load("cpu")
private_vmap.mend_rules()


@functools.cache
def bind(operator: Operator, direct: bool = False) -> Launch:
    """The function that runs `operator` on this rank's tensors, eagerly or in a graph. `direct` takes no detour."""
    eager, compiled = (functools.partial(plan, operator, direct) for plan in (plan_eager, plan_compiled))
    return launcher(Planner(f"plan_{operator.name}", eager, compiled))


def launcher(planner: Planner) -> Launch:
    @inlined
    def run(tensors: Any, settings: Any) -> Any:
        return planner(settings, *tensors)(tensors, settings)

    return run


def plan_eager(
    operator: Operator, direct: bool, tensors: Any, settings: Any, precision: Precision | None = None
) -> Launch:
    """A user's call has a `precision`. One operator's call of another has none, and is never cast."""
    parsed = parse_settings(operator, settings)
    return _eager_plan(operator, direct, _described(tensors), parsed, device_target(), precision)


def plan_compiled(operator: Operator, direct: bool, arguments: Arguments, settings: Sequence[Any]) -> Launch:
    return _compiled_plan(operator, direct, arguments, parse_settings(operator, settings), device_target())


def plan_users_call(operator: Operator, arguments: Arguments, settings: Sequence[Any]) -> Launch:
    """A user's variable may be an input of the graph. A card's graph aborts on that unless the host reads it first."""
    launch, parsed = plan_compiled(operator, False, arguments, settings), parse_settings(operator, settings)
    if device_target() == "CPU" or not any(each is UNKNOWN for each in parsed):
        return launch
    return checked_first(resolve(operator, arguments, parsed), launch, on_host=True)


def eager_arguments(tensors: Any) -> Arguments:
    return tuple(map(_argument, _described(tensors)))


def eager_call(operator: Operator, tensors: Any, settings: Any) -> Call:
    """Checks an eager call without running it."""
    return resolve(operator, eager_arguments(tensors), parse_settings(operator, settings))


def run_eagerly(operator: Operator, precision: Precision, launch: Launch, tensors: Any, settings: Any) -> Any:
    """Applies the mixed-precision contract to a `launch` that has no plan."""
    casts = casts_for(operator, eager_arguments(tensors), precision)
    return shielded(precision, with_casts(casts, launch))(tensors, settings)


@functools.lru_cache(4096)
def _eager_plan(
    operator: Operator, direct: bool, described: Any, settings: Any, device: str, precision: Precision | None
) -> Launch:
    arguments = tuple(map(_argument, described))
    casts = None if precision is None else casts_for(operator, arguments, precision)
    call = resolve(operator, casts.applied_to(arguments) if casts else arguments, settings)
    launch = _plan(call, False, direct, device)
    if not operator.composition:
        launch = recorded(call, launch, device == "Ascend" and routing.detour_for(call, direct) is not None)
    return launch if precision is None else shielded(precision, with_casts(casts, launch))


@functools.lru_cache(4096)
def _compiled_plan(operator: Operator, direct: bool, arguments: Any, settings: Any, device: str) -> Launch:
    call = resolve(operator, arguments, settings)
    if operator.inputs[0].written:
        return only_into_a_parameter(operator, _plan(call, True, direct, device))
    if device == "Ascend" and operator.ascend.aclnn and any(each and each.shape is None for each in arguments):
        return at_full_rank(call, bind(operator))
    if gives_rank_zero(call):
        return as_vectors(bind(operator), len(settings))
    return _plan(call, True, direct, device)


def only_into_a_parameter(operator: Operator, launch: Launch) -> Launch:
    message = (
        f"{operator.label}: in a graph {operator.inputs[0].name} must be a Parameter, got a view or another Tensor, "
        "where the write would be lost. Auto-parallel hands over a copy too, unless shard() gives the Parameter's "
        "own layout, and so does a model cast by to_float, unless the Parameter is passed by position."
    )

    def checked(tensors: Any, settings: Any) -> Any:
        if not isinstance(tensors[0], Parameter):
            raise TypeError(message)
        return launch(tensors, settings)

    return checked


def gives_rank_zero(call: Call) -> bool:
    return any(spec.shape == () for spec in call.outputs.values())


def as_vectors(run: Launch, setting_count: int) -> Launch:
    """Where C++ gives the dtype, a graph takes an output of rank 0 for a Python number."""

    def launch(tensors: Any, settings: Any) -> Any:
        dtype = tensors[0].dtype
        wide = float32 if dtype == bfloat16 else dtype  # no CPU graph can reshape bfloat16
        vectors = tuple([ops.expand_dims(each.astype(wide), 0) for each in tensors])
        return ops.squeeze(run(vectors, settings[:setting_count]), 0).astype(dtype)

    return launch


def _plan(call: Call, compiled: bool, direct: bool, device: str) -> Launch:
    if call.operator.composition:
        if not call.rule.dims:
            call.refuse("the rank of every tensor must be known when the graph compiles")
        return checked_first(call, call.operator.composition(call))
    if device == "CPU":
        return cpu.plan(call, compiled)
    if device == "Ascend":
        return routing.plan(call, compiled, direct)
    raise RuntimeError(f"{call.operator.label}: ms_ops runs on CPU and Ascend, but the device is {device}")


def _described(tensors: Any) -> Any:
    """The quickest key that decides the plan."""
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


def _argument(described: tuple[Any, Sequence[int]] | type) -> Argument:
    if isinstance(described, tuple):
        return TensorSpec(dtype_name(described[0]), tuple(described[1]))
    return None if described is type(None) else NotATensor(described.__name__)
