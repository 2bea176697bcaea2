"""The mixed-precision contract: which of a call's tensors are cast, and to what."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .call import Argument, TensorSpec
from .declaration import FLOATS, Input, Operator


class Precision(NamedTuple):
    """What the program around a call has turned on."""

    cast_to: str | None = None  # by `Cell.to_float`, which amp O2 and O3 use
    promotes: bool = False  # amp "auto"
    # For each tensor, whether it is a Parameter of a graph. A cast model leaves those as they are, and a function in a
    # graph cannot tell whether its model is cast.
    parameters: tuple[bool, ...] = ()


class Casts(NamedTuple):
    """For each input and each declared output, the dtype that it is cast to, or None."""

    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]

    def applied_to(self, arguments: Sequence[Argument]) -> tuple[Argument, ...]:
        return tuple(
            each._replace(dtype=dtype) if dtype and isinstance(each, TensorSpec) else each
            for each, dtype in zip(arguments, self.inputs, strict=True)
        )


def casts_for(operator: Operator, arguments: Sequence[Argument], precision: Precision) -> Casts | None:
    """None if nothing is cast. A mixture that the contract does not cover is left for the checks to refuse."""
    if not arguments:
        return None
    declared = {each.name: each for each in operator.inputs_for(len(arguments))}
    castable = (*FLOATS, "float64") if precision.cast_to or operator.inputs[0].written else FLOATS
    given = {
        name: each.dtype
        for name, each in zip(declared, arguments, strict=True)
        if isinstance(each, TensorSpec) and each.dtype in castable and _takes_floats(declared, name)
    }
    parameters = {name for name, is_one in zip(declared, precision.parameters, strict=False) if is_one}
    is_on = bool(precision.cast_to or precision.promotes)
    if operator.inputs[0].written:
        target = operator.inputs[0].name
        wanted = dict.fromkeys(given, given[target]) if target in given and (is_on or target in parameters) else given
        computed = wanted
    else:
        wanted = _as_the_model_means_them(declared, given, precision, parameters)
        computed = _widened_for_precise_inputs(declared, wanted, is_on)
    sources = [None if each.dtype or precision.promotes else each.needs or each.like for each in operator.outputs]
    casts = Casts(
        inputs=tuple(computed[name] if computed.get(name) != given.get(name) else None for name in declared),
        outputs=tuple(wanted[name] if name in wanted and wanted[name] != computed[name] else None for name in sources),
    )
    return casts if any(casts.inputs + casts.outputs) else None


def _leader(declared: Mapping[str, Input], name: str) -> str:
    """The first of the inputs that must share a dtype with this one."""
    shared = declared[name].dtypes
    return _leader(declared, shared) if isinstance(shared, str) else name


def _takes_floats(declared: Mapping[str, Input], name: str) -> bool:
    return "float32" in declared[_leader(declared, name)].dtypes


def _as_the_model_means_them(
    declared: Mapping[str, Input], given: dict[str, str], precision: Precision, parameters: set[str]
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
        may_differ = precision.cast_to or precision.promotes or name in parameters
        return "float32" if may_differ and given[name] != common else given[name]

    return {name: meant(name) for name in given}


def _widened_for_precise_inputs(declared: Mapping[str, Input], wanted: dict[str, str], is_on: bool) -> dict[str, str]:
    """A kernel that takes one dtype works in float32, rather than round a table."""
    computed = dict(wanted)
    for leader in wanted:
        group = [name for name in wanted if _leader(declared, name) == leader]
        others = [name for name in group if wanted[name] != wanted[leader]]
        if others and (is_on or all(declared[name].precise and wanted[name] == "float32" for name in others)):
            computed |= dict.fromkeys(group, "float32")
    return computed
