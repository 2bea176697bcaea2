"""Reads a typed function and the decorator's arguments into a declaration. Every slip raises ValueError."""

from __future__ import annotations

import ast
import inspect
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from .call import Call
from .dimensions import TextRule, as_names
from .schema import (
    DTYPES,
    MAX_RANK,
    Declaration,
    DeclaredInput,
    DeclaredOutput,
    DeclaredSetting,
    Function,
    Input,
    Output,
    Rule,
    Setting,
    Steps,
)
from .settings import alternatives, is_sequence, parser_for

_Options = TypeVar("_Options", Input, Output, Setting)


def check_names(argument: str, names: Iterable[str], allowed: Collection[str]) -> None:
    if unknown := [name for name in names if name not in allowed]:
        raise ValueError(f"{argument} names {unknown[0]!r}, which is none of {list(allowed)}")


def literal(value: object) -> str:
    """Source text for a default, which MindSpore reads from the text."""
    for text in (repr(value), repr(value).replace("inf", "1e999")):
        try:
            if ast.literal_eval(text) == value:
                return text
        except (ValueError, SyntaxError):
            continue
    raise ValueError(f"a default must be None, a bool, number or str, or a sequence of them, got {value!r}")


def _parameters_of(function: Function) -> Mapping[str, inspect.Parameter]:
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        raise ValueError(f"MindSpore compiles a function from its source, so write it with def; got {function!r}")
    parameters = inspect.signature(function).parameters
    for each in parameters.values():
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise ValueError(f"{function.__name__} must name each parameter, got {each}")
    return parameters


def steps_of(
    function: Function,
    available: Collection[str],
    fixed: Mapping[str, object] | None = None,
    widen: bool | Callable[[Call], bool] = False,
    leading: int = 0,
) -> Steps:
    """The first `leading` parameters are passed by position, and the others by name."""
    parameters, fixed = _parameters_of(function), dict(fixed or {})
    check_names("fixed", fixed, parameters)
    if sum(each.kind is not each.KEYWORD_ONLY for each in parameters.values()) < leading:
        raise ValueError(f"{function.__name__} must first take a gradient for each of the {leading} float outputs")
    for each in list(parameters.values())[leading:]:
        if each.name not in (*available, *fixed) and each.default is each.empty:
            raise ValueError(f"the parameter {each.name!r} of {function.__name__} is none of {[*available, *fixed]}")
    return Steps(function, parameters, fixed, widen)


def _options(
    argument: str, given: Mapping[str, _Options] | None, kind: type[_Options], names: Collection[str]
) -> dict[str, _Options]:
    if not isinstance(given or {}, Mapping) or not all(isinstance(each, kind) for each in (given or {}).values()):
        raise ValueError(f"{argument} must map names to library.{kind.__name__}, got {given!r}")
    check_names(argument, given or {}, names)
    return {name: (given or {}).get(name, kind()) for name in names}


class Reader:
    """`tensor_type` is MindSpore's Tensor, which this layer does not import."""

    def __init__(self, body: Function, rule: TextRule | Callable[[Call], Rule], tensor_type: type) -> None:
        self._body, self._rule, self._tensor_type = body, rule, tensor_type
        self._parameters = _parameters_of(body)
        try:
            self._hints = typing.get_type_hints(body, localns={"Tensor": tensor_type})
        except NameError as error:
            raise ValueError(f"an annotation of {body.__name__} cannot be read: {error}") from None
        for each in self._parameters.values():
            if each.name.startswith("_"):
                raise ValueError(f"a parameter's name must not start with an underscore, got {each.name!r}")
            if each.default is not each.empty:
                literal(each.default)
        self._tensors = [name for name in self._parameters if self._holds_tensors(self._hints.get(name))]
        if isinstance(rule, TextRule):
            check_names("the rule", rule.inputs, self._parameters)
            if left_out := [name for name in self._tensors if name not in rule.inputs]:
                raise ValueError(f"the rule gives no dimensions for the tensor {left_out[0]}")
            if others := [name for name in rule.inputs if name in self._hints and name not in self._tensors]:
                raise ValueError(f"the rule lists {others[0]} as a tensor, but its type is {self._hints[others[0]]}")
            self._tensors = [name for name in self._parameters if name in rule.inputs]

    def _holds_tensors(self, annotation: object) -> bool:
        items = typing.get_args(annotation)
        return annotation is self._tensor_type or any(map(self._holds_tensors, items))

    def _is_list(self, name: str) -> bool:
        return any(map(is_sequence, alternatives(self._hints.get(name))))

    def inputs(self, given: Mapping[str, Input] | None, outputs: Collection[str]) -> tuple[DeclaredInput, ...]:
        declared: dict[str, DeclaredInput] = {}
        for name, options in _options("inputs", given, Input, self._tensors).items():
            if options.dtypes is not None:
                check_names(f"dtypes of {name}", as_names(f"dtypes of {name}", options.dtypes), DTYPES)
            if options.like:
                required = [each.name for each in declared.values() if not each.optional and not options.dtypes]
                check_names(f"like of {name}, which excludes dtypes,", [options.like], required)
            check_names(f"saved_for of {name}", as_names("saved_for", options.saved_for or ()), self._tensors)
            check_names(f"pads_at of {name}", [options.pads_at or "start"], ("start", "end"))
            text = self._rule if isinstance(self._rule, TextRule) else None
            possible = text.ranks(name) if text else range(MAX_RANK + 1)
            ranks = possible if options.ranks is None else options.ranks
            if not isinstance(ranks, Sequence) or not ranks or not all(rank in possible for rank in ranks):
                raise ValueError(f"ranks of {name} must be some of {list(possible)}, got {ranks!r}")
            options = replace(
                options,
                ranks=ranks if isinstance(ranks, range) else tuple(sorted(ranks)),
                precise=options.precise or tuple(options.dtypes or ()) == ("float32",),
                may_broadcast=options.may_broadcast or bool(text and text.may_broadcast(name)),
            )
            optional = self._parameters[name].default is None or type(None) in alternatives(self._hints.get(name))
            declared[name] = DeclaredInput(
                **vars(options),
                name=name,
                parameter=name,
                optional=optional,
                is_list=self._is_list(name),
                written=name in outputs,
            )
            if optional and name in outputs:
                raise ValueError(f"{name} is written in place, so it cannot be optional")
        if all(each.optional for each in declared.values()):
            raise ValueError("an operator needs at least one tensor that is not optional")
        return tuple(declared.values())

    def output_names(self, given: Mapping[str, Output] | None) -> list[str]:
        if isinstance(self._rule, TextRule):
            return list(self._rule.outputs)
        if not given:
            raise ValueError("a rule that is a function needs outputs={name: library.Output(), ...}")
        return list(given)

    def outputs(self, given: Mapping[str, Output] | None, inputs: Sequence[DeclaredInput]) -> list[DeclaredOutput]:
        by_name, declared = {each.name: each for each in inputs}, []
        returned = self._hints.get("return")
        for name, options in _options("outputs", given, Output, self.output_names(given)).items():
            if name in self._parameters and name not in by_name:
                raise ValueError(f"the output {name} has the name of a setting")
            options = Output(like=name) if name in by_name else options
            check_names(f"dtype of {name}", filter(None, [options.dtype]), DTYPES)
            check_names(f"like of {name}", filter(None, [options.like]), by_name)
            check_names(f"needs of {name}", filter(None, [options.needs]), [e.name for e in inputs if e.optional])
            is_list = bool(options.like and by_name[options.like].is_list)
            declared.append(
                DeclaredOutput(**vars(options), name=name, parameter=name, is_list=is_list, written=name in by_name)
            )
        count = sum(not each.scratch for each in declared)
        items = (returned,) if returned is self._tensor_type else typing.get_args(returned)
        is_counted = returned is self._tensor_type or (typing.get_origin(returned) is tuple and ... not in items)
        if not count or (is_counted and len(items) != count):
            raise ValueError(f"the operator has {count} outputs, but {self._body.__name__} returns {returned}")
        return declared

    def settings(self, given: Mapping[str, Setting] | None) -> tuple[DeclaredSetting, ...]:
        declared: list[DeclaredSetting] = []
        names = [name for name in self._parameters if name not in self._tensors]
        for name, options in _options("settings", given, Setting, names).items():
            default = self._parameters[name].default
            if not (options.parse or name in self._hints or isinstance(default, (int, float, str))):
                raise ValueError(f"{name} is not a tensor of the rule, so it is a setting and needs a type annotation")
            try:
                parse = options.parse or parser_for(self._hints.get(name, type(default)))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
            if options.variable and any(each.variable and each.is_sequence for each in declared):
                raise ValueError(f"the variable {name} must come before the one that is a sequence")
            annotation = None if options.parse else self._hints.get(name, type(default))
            options = replace(options, parse=parse)
            declared.append(
                DeclaredSetting(**vars(options), name=name, is_sequence=self._is_list(name), annotation=annotation)
            )
            try:
                if default is not inspect.Parameter.empty:
                    parse(default)
            except (TypeError, ValueError) as error:
                raise ValueError(f"the default of {name} must be {error}, got {default!r}") from None
        return tuple(declared)

    def check_text_rule(self, declaration: Declaration) -> None:
        if not isinstance(rule := self._rule, TextRule):
            return
        sizes = rule.names & {each.name for each in declaration.settings}
        for name in sizes:
            if self._hints.get(name, type(self._parameters[name].default)) is not int:
                raise ValueError(f"the dimension {name!r} takes its size from the setting {name}, which must be an int")
        rule.check([each.name for each in declaration.outputs], whole=sizes)
        if (unknown := rule.underived(sizes)) and not declaration.check:
            raise ValueError(f"no input, int setting or check gives the size of the dimension {min(unknown)!r}")
