"""Checks one call against its operator's declaration and works out the outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from .declaration import Input, Operator, Rule
from .settings import UNKNOWN

# None is a size, or a whole shape, that a graph learns only when it runs.
Shape = tuple[int | None, ...]


class TensorSpec(NamedTuple):
    dtype: str
    shape: Shape | None


@dataclass(frozen=True)
class NotATensor:
    type_name: str

    def __repr__(self) -> str:
        return self.type_name


Argument = TensorSpec | NotATensor | None


@dataclass
class Call:
    """A checked call. `inputs` and `outputs` hold the tensors that are present, in the declared order."""

    operator: Operator
    arguments: tuple[TensorSpec | None, ...]
    inputs: dict[str, TensorSpec]
    settings: dict[str, Any]
    rule: Rule = field(default_factory=lambda: Rule({}))  # empty while a rank is unknown
    sizes: dict[str, int] = field(default_factory=dict)  # the named sizes that are known
    outputs: dict[str, TensorSpec] = field(default_factory=dict)

    def shape(self, name: str) -> Shape:
        shape = (self.inputs.get(name) or self.outputs[name]).shape
        assert shape is not None, "rules and checks run only when every rank is known"
        return shape

    def refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"{self.operator.label}: {problem}")

    def is_static(self) -> bool:
        shapes_known = all(spec.shape is not None and None not in spec.shape for spec in self.inputs.values())
        return shapes_known and all(value is not UNKNOWN for value in self.settings.values())

    def output_dtype(self, name: str) -> str:
        """Also for an output that a kernel insists on writing although this call does not have it."""
        return (self.outputs.get(name) or next(iter(self.inputs.values()))).dtype

    def derived_dims(self) -> list[str]:
        """The output dimensions that no input has."""
        given = {dim for name in self.inputs for dim in self.rule.dims[name]}
        needed = dict.fromkeys(dim for name in self.outputs for dim in self.rule.dims[name])
        return [dim for dim in needed if isinstance(dim, str) and dim not in given]


def resolve(operator: Operator, arguments: Sequence[Argument], settings: Sequence[Any]) -> Call:
    """Raises TypeError or ValueError for whatever is known to be wrong. `settings` are already parsed."""
    if operator.variadic and not arguments:
        raise ValueError(f"{operator.label}: {operator.inputs[0].name} must hold at least one tensor, got none")
    inputs: dict[str, TensorSpec] = {}
    declared = operator.inputs_for(len(arguments))
    for each, argument in zip(declared, arguments, strict=True):
        if argument is not None or not each.optional:
            inputs[each.name] = _check_input(operator.label, each, argument, inputs)
    named = {each.name: value for each, value in zip(operator.settings, settings, strict=True)}
    call = Call(operator, tuple(inputs.get(each.name) for each in declared), inputs, named)

    ranked = all(spec.shape is not None for spec in inputs.values())
    if ranked:
        call.rule = operator.rule(call)
        _bind_sizes(call)
        if operator.check:
            operator.check(call)
    for output in operator.outputs:
        if not output.needs or output.needs in inputs:
            shape = shape_of(call.rule.dims[output.name], call.sizes) if ranked else None
            call.outputs[output.name] = TensorSpec(output.dtype or inputs[output.like].dtype, shape)
    return call


def shape_of(dims: Sequence[str | int], sizes: Mapping[str, int]) -> Shape:
    return tuple(sizes.get(dim) if isinstance(dim, str) else dim for dim in dims)


def _either(choices: Sequence[Any]) -> str:
    if isinstance(choices, range):
        return f"{choices[0]} to {choices[-1]}"
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def _check_input(label: str, declared: Input, argument: Argument, earlier: Mapping[str, TensorSpec]) -> TensorSpec:
    subject = f"{label}: {declared.name} must"
    if not isinstance(argument, TensorSpec):
        raise TypeError(f"{subject} be a Tensor, got {argument and argument.type_name}")
    dtype, shape = argument
    if isinstance(declared.dtypes, str):
        if dtype != earlier[declared.dtypes].dtype:
            raise TypeError(
                f"{subject} have the dtype of {declared.dtypes}, {earlier[declared.dtypes].dtype}, got {dtype}"
            )
    elif dtype not in declared.dtypes:
        raise TypeError(f"{subject} have dtype {_either(declared.dtypes)}, got {dtype}")
    if shape is None:
        return TensorSpec(dtype, (None,) * declared.ranks[0]) if len(declared.ranks) == 1 else argument
    if len(shape) not in declared.ranks:
        raise ValueError(f"{subject} have rank {_either(declared.ranks)}, got rank {len(shape)}, shape {shape}")
    return argument


def _bind_sizes(call: Call) -> None:
    for name in call.inputs:
        dims, shape = call.rule.dims[name], call.shape(name)
        expected = shape_of(dims, call.sizes)
        if len(shape) != len(dims) or any(
            None not in pair and pair[0] != pair[1] for pair in zip(shape, expected, strict=True)
        ):
            wanted = ", ".join(str(dim if size is None else size) for dim, size in zip(dims, expected, strict=True))
            before = list(call.inputs)[: list(call.inputs).index(name)][:3]
            others = " and ".join(f"{other} of shape {call.shape(other)}" for other in before)
            context = others and f" to go with {others}"
            call.refuse(f"{name} must have shape ({wanted}){context}, got {shape}. {call.rule.note}".strip())
        for dim, size in zip(dims, shape, strict=True):
            if isinstance(dim, str) and size is not None:
                call.sizes[dim] = size
