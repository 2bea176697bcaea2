"""The functions that users call. Each asks a planner for the plan of its call, and runs that."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import mindspore as ms

from .._core.call import Argument
from .._core.declaring import literal
from .._core.precision import Precision, cast_arguments
from .._core.schema import Declaration, Function
from .._core.settings import parse_settings
from . import auto_parallel, casting, dtensors, eager, graph, launcher, native, private_vmap
from .launch_plans import launcher_of
from .private_api import Planner
from .private_capture import indivisible, is_tracing
from .private_precision import is_promoting_in_a_graph
from .source import Source, tuple_of
from .values import Plan, call_planner, plan_parameters

# Now rather than at the first call, because a graph loaded from MindIR needs our shape inference too.
native.load("cpu")
native.load("ascend")
private_vmap.mend_rules()


class Options(NamedTuple):
    """What a planner is told beside the arguments: by a Cell, and then by the graph."""

    strategy: str | None = None
    cast_to: str | None = None
    promotes: bool | None = None  # None until the graph was asked
    parameters: tuple[bool, ...] = ()


@functools.cache
def users_planner(operator: Declaration) -> Planner:
    """For tensors as the user's program sees them: perhaps to be cast, and whole under auto-parallel."""

    def eagerly(options: Sequence[str | None] | None, settings: Sequence[object], tensors: Sequence[object]) -> Plan:
        precision = casting.eager_precision(Options(*options).cast_to if options else None)  # type: ignore[arg-type]
        if dtensors.any_among(tensors):
            if dtensors.planner is None:
                dtensors.refuse(operator.label)
            return dtensors.planner(operator, options[0] if options else None, precision, tensors, settings)
        if operator.backward and launcher.is_in_use():  # the usual call, with no step to spare
            return launcher_of(operator, precision, True, "", operator.revision)
        plan = eager.plan(operator, tensors, settings, precision)
        if is_tracing() and not (operator.is_in_place and eager.reason_for_the_body(operator, tensors)):
            if any(isinstance(each, ms.Tensor) for each in settings):
                raise TypeError(f"{operator.label}: a trace would keep the values of a setting that is a Tensor")
            return _as_one_graph(
                operator, len(tensors), parse_settings(operator, settings), precision, operator.revision
            )
        return plan

    def in_a_graph(given: Sequence[object] | None, settings: Sequence[object], arguments: tuple[Argument, ...]) -> Plan:
        dtensors.refuse_in_a_graph(operator.label)
        options = Options(*given or ())  # type: ignore[arg-type]
        if options.promotes is None and not options.cast_to:
            _, casts = cast_arguments(operator, arguments, Precision(promotes=True))
            if casts.inputs:
                return _asking_the_graph(operator, len(arguments), options.strategy)
        precision = Precision(options.cast_to, bool(options.promotes), options.parameters)
        if auto_parallel.is_on():
            return auto_parallel.plan(operator, arguments, settings, precision, options.strategy)
        return graph.plan(operator, arguments, settings, precision)

    return Planner(f"plan_users_{operator.label}", eagerly, in_a_graph)


@functools.lru_cache(1024)
def _asking_the_graph(operator: Declaration, count: int, strategy: str | None) -> Plan:
    """For tensors of mixed dtypes. Only code in the graph can tell whether amp is on, and which are Parameters."""
    source, (tensors, settings) = Source(), plan_parameters(operator, count)
    parameter, promotes = source.constant(ms.Parameter), source.call(is_promoting_in_a_graph)
    parameters = tuple_of(f"isinstance({each}, {parameter})" for each in tensors)
    options = tuple_of([source.constant(strategy), "None", promotes, parameters])
    result = call_planner(source, users_planner(operator), options, tensors, settings)
    return source.function(f"{operator.label}_mixed", tensors + settings, result)


@functools.lru_cache(1024)
def _as_one_graph(
    operator: Declaration, count: int, settings: tuple[object, ...], precision: Precision, revision: int
) -> Plan:
    """For a trace, which would record the eager primitives: they have no bprop, and their sizes are fixed."""
    source, (tensors, _) = Source(), plan_parameters(operator, count)
    options = source.constant((None, precision.cast_to))
    result = call_planner(source, users_planner(operator), options, tensors, list(map(source.constant, settings)))
    compiled = ms.jit(
        source.function(operator.label, tensors, result)
    )  # which keeps the amp strategy of its first call
    return casting.shielded(Precision(cast_to=precision.cast_to), lambda *arguments: compiled(*arguments[:count]))


def _members(tensors: object, subject: str) -> tuple[object, ...]:
    if isinstance(tensors, ms.Tensor):
        raise TypeError(f"{subject} must be a tuple or list of Tensors, got one Tensor")
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"{subject} must be a tuple or list of Tensors, got {tensors}")
    return (*tensors,)  # In a graph, `tuple(a_list)` and indexing give the values from before an in-place write.


def _equally_long(subject: str, *lists: tuple[object, ...] | None) -> tuple[tuple[object, ...], ...]:
    """An absent list becomes as many Nones."""
    length = None
    for members in lists:
        if members is not None:
            if length is not None and len(members) != length:
                raise ValueError(f"{subject} must hold equally many tensors, got {length} and {len(members)}")
            length = len(members)
    filled: tuple[tuple[object, ...], ...] = ()
    for members in lists:
        filled = filled + ((None,) * (1 if length is None else length) if members is None else members,)
    return filled


def write_tensors(source: Source, operator: Declaration) -> list[str]:
    """The tensor arguments of a plan, from parameters that have the operator's names."""
    lists: dict[str, str] = {}
    for each in (each for each in operator.inputs if each.is_list):
        members = f"{source.constant(_members)}({each.name}, {source.constant(f'{operator.label}: {each.name}')})"
        lists[each.name] = source.let(f"None if {each.name} is None else {members}" if each.optional else members)
    if len(lists) > 1 or any(each.is_list and each.optional for each in operator.inputs):
        filled = source.call(
            _equally_long, source.constant(f"{operator.label}: {' and '.join(lists)}"), *lists.values()
        )
        lists = {name: source.let(f"{filled}[{at}]") for at, name in enumerate(lists)}
    return [f"*{lists[each.name]}" if each.is_list else each.name for each in operator.inputs]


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


def spelled(parameters: Iterable[inspect.Parameter]) -> list[str]:
    """As a `def` has them. MindSpore reads a default from the text, and knows no `/`."""
    words: list[str] = []
    for each in parameters:
        words += ["*"] if each.kind is each.KEYWORD_ONLY and "*" not in words else []
        words.append(each.name if each.default is each.empty else f"{each.name}={literal(each.default)}")
    return words


def by_position(parameters: Iterable[inspect.Parameter]) -> list[str]:
    """None stands in for a missing default that follows another. The checks then refuse it."""
    loosened: list[inspect.Parameter] = []
    for each in parameters:
        needs_default = each.default is each.empty and any(other.default is not other.empty for other in loosened)
        loosened.append(each.replace(kind=each.POSITIONAL_OR_KEYWORD, default=None if needs_default else each.default))
    return spelled(loosened)


def entry(operator: Declaration, planner: Planner, parameters: Sequence[str]) -> Function:
    """`parameters` are the operator's and, for a Cell, `_options`."""
    source, settings = Source(), [each.name for each in operator.settings]
    options = "_options" if "_options" in parameters else "None"
    result = call_planner(source, planner, options, write_tensors(source, operator), settings)
    return indivisible(source.function(operator.body.function.__name__, parameters, result))
