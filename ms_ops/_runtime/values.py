"""A call's tensors and settings as expressions of a `Source`, and the ways to pass them on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from mindspore import Tensor, int64, ops

from .._core.call import Argument, Call
from .._core.schema import PLACEHOLDER, Declaration, DeclaredInput, DeclaredOutput, Function, Steps
from .._core.settings import UNKNOWN
from .private_api import Planner, dtype_of, tensor_to_tuple, tuple_to_tensor
from .private_capture import inlined
from .source import Source, all_by_position, tuple_of

# The expression for each name. A list's members have names of their own, and an absent tensor has no entry.
Values = dict[str, str]
# Takes a call's tensors, with the members of each list in its place and None for absent ones, and then its settings.
# Returns what the operator's function returns.
Plan = Function

stop_gradient, depend = ops.StopGradient(), ops.Depend()


def plan_parameters(operator: Declaration, tensor_count: int) -> tuple[list[str], list[str]]:
    return [f"t{index}" for index in range(tensor_count)], [f"s{index}" for index in range(len(operator.settings))]


@inlined
def _as_tuple(numbers: Tensor | Sequence[int]) -> tuple[int, ...]:
    return tensor_to_tuple(stop_gradient(numbers).astype(int64)) if isinstance(numbers, Tensor) else tuple(numbers)


def start_plan(call: Call, compiled: bool) -> tuple[Source, list[str], Values]:
    """A new source, the parameters of a plan, and their values. Constant settings are taken from `call`, parsed."""
    source, (tensors, settings) = Source(compiled), plan_parameters(call.operator, len(call.declared_inputs))
    values = {
        each.name: name for each, name in zip(call.declared_inputs, tensors, strict=True) if each.name in call.inputs
    }
    for each, name in zip(call.operator.settings, settings, strict=True):
        if call.settings[each.name] is UNKNOWN:
            values[each.name] = source.call(_as_tuple, name) if each.is_sequence else name
        else:
            values[each.name] = source.constant(call.settings[each.name])
    return source, tensors + settings, values


def numbered(prefix: str, names: Iterable[str]) -> Values:
    """Parameters for names that need not be identifiers."""
    return {name: f"{prefix}{index}" for index, name in enumerate(names)}


def variable_numbers(call: Call, values: Values) -> str:
    """The variable settings end to end, as a tuple of ints."""
    variables = [each for each in call.operator.settings if each.name in call.variables]
    return (
        " + ".join(values[each.name] if each.is_sequence else f"({values[each.name]},)" for each in variables) or "()"
    )


def variables_as_a_tensor(source: Source, call: Call, values: Values) -> str:
    return source.call(tuple_to_tensor, variable_numbers(call, values), source.constant(int64))


def settings_from(source: Source, call: Call, variables: str) -> Values:
    """Every setting, given the result of `variables_as_a_tensor`."""
    settings = {name: source.constant(value) for name, value in call.settings.items() if value is not UNKNOWN}
    numbers = source.call(tensor_to_tuple, variables) if call.variables else "()"
    for start, each in enumerate(each for each in call.operator.settings if each.name in call.variables):
        settings[each.name] = source.let(f"{numbers}[{start}:]" if each.is_sequence else f"{numbers}[{start}]")
    return settings


def by_parameter(declared: Sequence[DeclaredInput | DeclaredOutput], values: Values) -> Values:
    """With each list as one tuple, and None for what is absent."""
    members: dict[str, list[str]] = {each.parameter: [] for each in declared}
    for each in declared:
        members[each.parameter] += [values[each.name]] if each.name in values else []
    lists = {each.parameter for each in declared if each.is_list}
    return {name: (tuple_of(each) if name in lists else each[0]) if each else "None" for name, each in members.items()}


def by_member(
    source: Source, declared: Sequence[DeclaredInput | DeclaredOutput], packed: str, present: Iterable[str]
) -> Values:
    """Takes apart what has an item per parameter, or is the only one."""
    places = {name: index for index, name in enumerate(dict.fromkeys(each.parameter for each in declared))}
    values, wanted = {}, set(present)
    for each in (each for each in declared if each.name in wanted):
        indices = f"[{places[each.parameter]}]" * (len(places) > 1) + each.name.removeprefix(each.parameter)
        values[each.name] = source.let(packed + indices) if indices else packed
    return values


def bare_if_single(expressions: Iterable[str]) -> str:
    first, *others = expressions
    return tuple_of([first, *others]) if others else first


def named_results(source: Source, names: Sequence[str], results: str, wanted: Iterable[str] | None = None) -> Values:
    """Takes apart what a primitive gives."""
    if len(names) == 1:
        return {names[0]: results}
    return {name: source.let(f"{results}[{names.index(name)}]") for name in (names if wanted is None else wanted)}


def returned(source: Source, call: Call, values: Values, results: Values) -> str:
    """What the operator's function returns, given a value for each of `call.results`."""
    outputs = dict(results)
    for name in call.written:
        outputs[name] = source.call(depend, values[name], results[call.results[0]]) if source.compiled else values[name]
    return bare_if_single(by_parameter(call.declared_outputs, outputs).values())


def results_of(source: Source, call: Call, packed: str) -> Values:
    """The opposite of `returned`."""
    outputs = by_member(source, call.declared_outputs, packed, call.outputs)
    return {name: outputs[call.written[0] if name == PLACEHOLDER and call.written else name] for name in call.results}


def cast(source: Source, values: Values, dtypes: Mapping[str, str]) -> Values:
    casts = {name: dtype for name, dtype in dtypes.items() if name in values}
    return values | {
        name: source.let(f"{values[name]}.astype({source.constant(dtype_of(dtype))})") for name, dtype in casts.items()
    }


def call_by_name(source: Source, steps: Steps, named: Values, leading: Sequence[str] = ()) -> str:
    arguments = list(leading)
    for each in list(steps.parameters.values())[len(leading) :]:
        by_keyword = each.kind is each.KEYWORD_ONLY and not source.compiled
        arguments.append(f"{each.name}=" * by_keyword + (named.get(each.name) or source.constant(each.default)))
    return source.call(inlined(all_by_position(steps.function)) if source.compiled else steps.function, *arguments)


def call_planner(
    source: Source, planner: Planner, options: str, tensors: Sequence[str], settings: Sequence[str]
) -> str:
    plan = source.call(planner, options, tuple_of(settings), *tensors)
    return source.let(f"{plan}({', '.join([*tensors, *settings])})")


def verified(source: Source, values: Values, names: Iterable[str], check: Callable[..., None]) -> Values:
    """Has `check` see the dtypes and shapes of these tensors while the graph compiles."""

    def plan(options: None, settings: object, arguments: Sequence[Argument]) -> Plan:
        check(arguments)
        return _unchanged

    first, *others = names
    unchanged = source.call(
        Planner("verify", plan, plan), "None", "()", values[first], *map(values.__getitem__, others)
    )
    return values | {first: source.let(f"{unchanged}({values[first]})")}


def _unchanged(tensor: object) -> object:
    return tensor
