"""The mixed-precision contract: which of a call's tensors are cast, and to what."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .call import Argument, TensorSpec, dtype_models
from .schema import FLOATS, Declaration, DeclaredInput


class Precision(NamedTuple):
    """What the program around a call has turned on."""

    cast_to: str | None = None  # by `Cell.to_float`, which amp O2 and O3 use
    promotes: bool = False  # amp "auto"
    # For each tensor, whether it is a Parameter of a graph. A cast model leaves those as they are, and a function in a
    # graph cannot tell whether its model is cast.
    parameters: tuple[bool, ...] = ()


class Casts(NamedTuple):
    """The dtype that an input or output is cast to, by name."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


def cast_arguments(
    operator: Declaration, arguments: Sequence[Argument], precision: Precision | None
) -> tuple[tuple[Argument, ...], Casts]:
    """The arguments after the casts. A mixture that the contract does not cover is left for the checks to refuse."""
    if precision is None or len(arguments) < len(operator.inputs):
        return tuple(arguments), Casts({}, {})
    inputs = operator.inputs_for(len(arguments))
    declared, models = {each.name: each for each in inputs}, dtype_models(inputs, arguments)
    castable = (*FLOATS, "float64") if precision.cast_to or operator.is_in_place else FLOATS
    given = {
        name: each.dtype
        for name, each in zip(declared, arguments, strict=True)
        if isinstance(each, TensorSpec)
        and each.dtype in castable
        and "float32" in (declared[_leader(models, name)].dtypes or FLOATS)
    }
    parameters = {name for name, is_one in zip(declared, precision.parameters, strict=False) if is_one}
    is_on = bool(precision.cast_to or precision.promotes)
    if operator.is_in_place:
        follows = {name: _leader(models, name) for name in given if not declared[name].written}
        computed = wanted = given | {
            name: given[target]
            for name, target in follows.items()
            if target in given and declared[target].written and (is_on or target in parameters)
        }
    else:
        wanted = _as_the_model_means_them(declared, given, precision, parameters)
        computed = _widened_for_precise_inputs(declared, models, wanted, is_on)
    widened = {declared[name].parameter: wanted[name] for name in wanted if wanted[name] != computed[name]}
    first = next((declared[name].parameter for name in given), "")
    outputs = [] if precision.promotes else [each for each in operator.outputs_for(len(arguments)) if not each.dtype]
    casts = Casts(
        inputs={name: dtype for name, dtype in computed.items() if dtype != given[name]},
        outputs={each.name: widened[model] for each in outputs if (model := each.like or first) in widened},
    )
    after = (
        each._replace(dtype=casts.inputs[name]) if name in casts.inputs and isinstance(each, TensorSpec) else each
        for name, each in zip(declared, arguments, strict=True)
    )
    return tuple(after), casts


def _leader(models: Mapping[str, str], name: str) -> str:
    """The first of the inputs that must share a dtype with this one."""
    return _leader(models, models[name]) if name in models else name


def _as_the_model_means_them(
    declared: Mapping[str, DeclaredInput], given: dict[str, str], precision: Precision, parameters: set[str]
) -> dict[str, str]:
    ordinary = [name for name in given if not declared[name].precise]
    if not ordinary:
        return given
    dtypes = {given[name] for name in ordinary if precision.promotes or name not in parameters}
    if precision.cast_to:
        common = precision.cast_to
    elif len(dtypes) == 1:
        (common,) = dtypes
    elif precision.promotes:
        common = "float32"  # also of float16 and bfloat16
    elif len({given[name] for name in ordinary}) == 1:
        common = given[ordinary[0]]
    else:
        return given

    def meant(name: str) -> str:
        if name in ordinary:
            return common
        if tuple(declared[name].dtypes or ()) == ("float32",):
            return "float32" if precision.cast_to or precision.promotes else given[name]
        may_differ = precision.cast_to or precision.promotes or name in parameters
        return "float32" if may_differ and given[name] != common else given[name]

    return {name: meant(name) for name in given}


def _widened_for_precise_inputs(
    declared: Mapping[str, DeclaredInput], models: Mapping[str, str], wanted: dict[str, str], is_on: bool
) -> dict[str, str]:
    """A kernel that takes one dtype works in float32, rather than round a table or what goes with it."""
    computed = dict(wanted)
    for leader in {_leader(models, name) for name in wanted} & wanted.keys():
        group = [name for name in wanted if _leader(models, name) == leader]
        others = [name for name in group if wanted[name] != wanted[leader]]
        tables = {wanted[name] for name in group if declared[name].precise}
        are_wider = all(wanted[name] == "float32" for name in others)
        are_narrower = wanted[leader] == "float32" and len(tables) == 1
        if others and (is_on or (all(declared[name].precise for name in others) and (are_wider or are_narrower))):
            computed |= dict.fromkeys(group, "float32")
    return computed
