"""Checks one call against its operator's declaration and works out the outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from .dimensions import TextRule, check_rule, factors
from .schema import DIFFERENTIABLE, DTYPES, PLACEHOLDER, Declaration, DeclaredInput, DeclaredOutput, Dim, Rule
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
    """One call of an operator, as rules, checks and detours see it. It has dtypes and shapes, but no values.

    Attributes:
        inputs: The `dtype` and `shape` of each input that is present. A list's members are named "xs[0]" and so on.
        settings: The other arguments, parsed. A variable of a graph is `UNKNOWN`.
        sizes: The size of each named dimension, unless a graph learns it only as it runs. A check may add to it.
        outputs: Like `inputs`. It is filled in after the check.
    """

    operator: Declaration
    declared_inputs: tuple[DeclaredInput, ...]
    inputs: dict[str, TensorSpec]
    settings: dict[str, Any]
    rule: Rule = field(default_factory=lambda: Rule({}))  # empty while a rank is unknown
    sizes: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, TensorSpec] = field(default_factory=dict)

    def shape(self, name: str) -> Shape:
        """Of an input or output, with None for a size that is not known yet."""
        shape = (self.inputs.get(name) or self.outputs[name]).shape
        assert shape is not None, "rules and checks run only when every rank is known"
        return shape

    def refuse(self, problem: str) -> NoReturn:
        """Raises a ValueError that names the operator."""
        raise ValueError(f"{self.operator.label}: {problem}")

    @property
    def arguments(self) -> tuple[TensorSpec | None, ...]:
        return tuple(self.inputs.get(each.name) for each in self.declared_inputs)

    @property
    def declared_outputs(self) -> tuple[DeclaredOutput, ...]:
        return self.operator.outputs_for(len(self.declared_inputs))

    @property
    def written(self) -> list[str]:
        return [each.name for each in self.declared_inputs if each.written]

    @property
    def results(self) -> list[str]:
        """The outputs that need new memory. A primitive must have one, even if it only writes in place."""
        written = self.written
        return [name for name in self.outputs if name not in written] or [PLACEHOLDER]

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.settings.items() if value is UNKNOWN)

    @property
    def is_static(self) -> bool:
        return not self.variables and all(
            spec.shape is not None and None not in spec.shape for spec in self.inputs.values()
        )

    def output_dtype(self, name: str) -> str:
        """Also for an output that a kernel insists on writing although this call does not have it."""
        outputs = self.operator.outputs + self.operator.scratch
        output = next((each for each in outputs if each.name == name.partition("[")[0]), None)
        if output and output.dtype:
            return output.dtype
        if output and (model := self.inputs.get(output.like or "") or self.inputs.get(f"{output.like}[0]")):
            return model.dtype
        dtypes = [spec.dtype for spec in self.inputs.values()]
        return next((each for each in dtypes if each in DIFFERENTIABLE), dtypes[0])

    def derived_dims(self) -> list[str]:
        """The output dimensions that no input has."""
        if not self.rule.dims:
            return []
        given = {dim for name in self.inputs for dim in self.rule.dims[name]}
        needed = dict.fromkeys(dim for name in self.outputs for dim in self.rule.dims[name])
        return [dim for dim in needed if isinstance(dim, str) and dim not in given]

    def with_shapes(self, shapes: Mapping[str, Shape | None]) -> Call:
        """The same call, checked again for other shapes of its inputs."""
        specs = {name: spec._replace(shape=shapes[name]) for name, spec in self.inputs.items()}
        arguments = [specs.get(each.name) for each in self.declared_inputs]
        return resolve(self.operator, arguments, list(self.settings.values()))


def resolve(operator: Declaration, arguments: Sequence[Argument], settings: Sequence[object]) -> Call:
    """Raises TypeError or ValueError for whatever is known to be wrong.

    `arguments` has the members of each list in its place, and `settings` are already parsed.
    """
    if len(arguments) < len(operator.inputs):
        name = next(each.name for each in operator.inputs if each.is_list)
        raise ValueError(f"{operator.label}: {name} must hold at least one tensor, got none")
    declared = operator.inputs_for(len(arguments))
    named = {each.name: value for each, value in zip(operator.settings, settings, strict=True)}
    call, models = Call(operator, declared, {}, named), dtype_models(declared, arguments)
    for each, argument in zip(declared, arguments, strict=True):
        if argument is not None or not each.optional:
            call.inputs[each.name] = _checked_input(call, each, argument, models.get(each.name))

    outputs = present_outputs(call)
    ranked = all(spec.shape is not None for spec in call.inputs.values())
    if ranked:
        call.rule = _rule_of(call, outputs)
        _bind_sizes(call)
        if operator.check:
            operator.check(call)
            _solve_products(call)
    for name in outputs:
        shape = shape_of(call.rule.dims[name], call.sizes) if ranked else None
        if shape and None in shape and call.is_static and not operator.is_only_a_body:
            call.refuse(f"nothing gives the size of {call.rule.dims[name][shape.index(None)]!r}; set it in the check")
        call.outputs[name] = TensorSpec(call.output_dtype(name), shape)
    return call


def check_results(call: Call, results: Sequence[Argument], dtypes: bool = True) -> None:
    """Kernels, graphs and shard rules believe the declaration, so a body must not say otherwise."""
    for (name, (dtype, shape)), got in zip(call.outputs.items(), results, strict=True):
        fits = isinstance(got, TensorSpec) and (got.dtype == dtype or not dtypes)
        if fits and isinstance(got, TensorSpec) and shape is not None and got.shape is not None:
            sizes = zip(shape, got.shape, strict=False)
            fits = len(shape) == len(got.shape) and all(None in pair or pair[0] == pair[1] for pair in sizes)
        if not fits:
            found = f"{got.dtype} of shape {got.shape}" if isinstance(got, TensorSpec) else got
            fix = "Correct the body or the rule, or give the dtype in outputs=."
            call.refuse(f"{name} is declared as {dtype} of shape {shape}, but the body returned {found}. {fix}")


def shape_of(dims: Sequence[Dim], sizes: Mapping[str, int]) -> Shape:
    return tuple(sizes.get(dim) if isinstance(dim, str) else dim for dim in dims)


def dtype_models(declared: Sequence[DeclaredInput], arguments: Sequence[Argument]) -> dict[str, str]:
    """For each input that must have the dtype of an earlier one, the name of that one."""
    floating = [
        each.name
        for each, argument in zip(declared, arguments, strict=True)
        if not (each.dtypes or each.like) and isinstance(argument, TensorSpec) and argument.dtype in DIFFERENTIABLE
    ]
    return {each.name: each.like for each in declared if each.like} | {name: floating[0] for name in floating[1:]}


def present_outputs(call: Call) -> list[str]:
    present = {each.parameter for each in call.declared_inputs if each.name in call.inputs}
    return [each.name for each in call.declared_outputs if not each.needs or each.needs in present]


def _either(choices: Sequence[object]) -> str:
    if isinstance(choices, range) and len(choices) > 1:
        return f"{choices[0]} to {choices[-1]}"
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def _checked_input(call: Call, declared: DeclaredInput, argument: Argument, model: str | None) -> TensorSpec:
    subject = f"{call.operator.label}: {declared.name} must"
    if not isinstance(argument, TensorSpec):
        raise TypeError(f"{subject} be a Tensor, got {argument and argument.type_name}")
    dtype, shape = argument
    if model:
        if dtype != call.inputs[model].dtype:
            raise TypeError(f"{subject} have the dtype of {model}, {call.inputs[model].dtype}, got {dtype}")
    elif dtype not in (declared.dtypes or DTYPES):
        raise TypeError(f"{subject} have dtype {_either(declared.dtypes or DTYPES)}, got {dtype}")
    if shape is None:
        return TensorSpec(dtype, (None,) * declared.ranks[0]) if len(declared.ranks) == 1 else argument
    if len(shape) not in declared.ranks:
        raise ValueError(f"{subject} have rank {_either(declared.ranks)}, got rank {len(shape)}, shape {shape}")
    return argument


def _rule_of(call: Call, outputs: Sequence[str]) -> Rule:
    operator = call.operator
    rule = operator.rule(call)
    if operator.list_count:
        scratch = operator.outputs_for(len(call.declared_inputs), scratch=True)
        tensors = (*call.declared_inputs, *call.declared_outputs, *scratch)
        members = {each.name: rule.dims[each.parameter] for each in tensors if each.parameter in rule.dims}  # type: ignore[attr-defined]
        rule = replace(rule, dims=members | dict(rule.dims))
    if not isinstance(operator.rule, TextRule):  # which was checked at definition
        if missing := [name for name in (*call.inputs, *outputs) if name not in rule.dims]:
            call.refuse(f"the rule gives no dimensions for {missing[0]}")
        try:
            check_rule(rule, outputs)
        except ValueError as error:
            call.refuse(str(error))
    return rule


def _solve_products(call: Call) -> None:
    """Works out each product from its factors, or one factor from the product and the others."""
    products = {dim for dims in call.rule.dims.values() for dim in dims if isinstance(dim, str) and "*" in dim}
    for product in sorted(products) * len(products):
        sizes = shape_of(factors(product), call.sizes)
        known, whole = math.prod(size for size in sizes if size is not None), call.sizes.get(product)
        if None not in sizes:
            fits = call.sizes.setdefault(product, known) == known
        elif sizes.count(None) == 1 and whole is not None and known:
            call.sizes[str(factors(product)[sizes.index(None)])], fits = whole // known, whole % known == 0
        else:
            continue
        if not fits:
            name = next((name for name in call.inputs if product in call.rule.dims[name]), "an output")
            wanted = f"a multiple of {known}" if None in sizes else known
            call.refuse(f"the size {product} of {name} must be {wanted}, got {whole}. {call.rule.note}".strip())


def _bind_sizes(call: Call) -> None:
    if isinstance(call.operator.rule, TextRule):  # where a dimension may be named after a setting
        for name in call.operator.rule.names & call.settings.keys():
            if call.settings[name] is not UNKNOWN:
                if call.settings[name] < 0:
                    call.refuse(f"{name} is a size and must be at least 0, got {call.settings[name]}")
                call.sizes[name] = call.settings[name]
    for name in call.inputs:
        dims, shape = call.rule.dims[name], call.shape(name)
        fits, earlier = len(shape) == len(dims), dict(call.sizes)
        for dim, size in zip(dims if fits else (), shape, strict=False):
            if size is not None:
                fits = fits and size == (call.sizes.setdefault(dim, size) if isinstance(dim, str) else dim)
        if not fits:
            expected = zip(dims, shape_of(dims, earlier), strict=True)
            before = list(call.inputs)[: list(call.inputs).index(name)]
            wanted = ", ".join(str(dim if size is None else size) for dim, size in expected)
            others = " and ".join(f"{other} of shape {call.shape(other)}" for other in before[:3])
            context = others and f" to go with {others}"
            call.refuse(f"{name} must have shape ({wanted}){context}, got {shape}. {call.rule.note}".strip())
    _solve_products(call)
