"""Parsers for the arguments that are not tensors."""

from __future__ import annotations

import math
import numbers
import reprlib
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .schema import Declaration, DeclaredSetting
from .tracing import TracedInt

Parser = Callable[[object], object]
_Value = typing.TypeVar("_Value")


class _Unknown:
    def __repr__(self) -> str:
        return "a value known only at run time"


# Stands for a setting that a graph learns only when it runs.
UNKNOWN = _Unknown()


@dataclass(frozen=True, repr=False)
class IntVector:
    """Stands for a graph's tensor of this many ints, which is passed as a setting."""

    length: int

    def __repr__(self) -> str:
        return f"a Tensor of {self.length} ints"


_INT64 = range(-(2**63), 2**63)


class Exact(tuple[object, ...]):
    """Settings as a cache's key. Python takes 1, 1.0 and True for equal, and 0.0 and -0.0, but a kernel may not."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)


def _brief(value: object) -> str:
    return reprlib.repr(value) if isinstance(value, (tuple, list)) else repr(value)[:200]


def parsed(label: str, name: str, parse: Callable[[object], _Value], value: object) -> _Value:
    """`parse(value)`, with a refusal worded for the argument `name` of the function `label`."""
    try:
        return parse(value)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{label}: {name} must be {error}, got {_brief(value)}") from None


def parse_setting(label: str, setting: DeclaredSetting, value: object) -> object:
    if setting.variable and setting.is_sequence:
        if isinstance(value, IntVector) and value.length and setting.length in (None, value.length):
            return UNKNOWN
        if hasattr(value, "asnumpy") or hasattr(value, "__array__"):
            value = value.tolist()  # type: ignore[attr-defined]
    if value is not UNKNOWN:
        return parsed(label, setting.name, setting.parse, value)
    if not setting.variable:
        raise TypeError(f"{label}: {setting.name} must be a constant in a graph, got {value!r}")
    return value


def parse_settings(operator: Declaration, values: Sequence[object]) -> tuple[object, ...]:
    label = operator.label
    return Exact([parse_setting(label, each, value) for each, value in zip(operator.settings, values, strict=True)])


def integer(value: object, expected: str = "an int") -> int:
    """An int of 64 bits. A bool is none."""
    if isinstance(value, TracedInt):
        return typing.cast(int, value)
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(expected)
    if int(value) not in _INT64:
        raise ValueError(f"{expected} within 64 bits")
    return int(value)


def integers(value: object, expected: str = "a tuple or list of ints") -> tuple[int, ...]:
    if not isinstance(value, (tuple, list)):
        raise TypeError(expected)
    return tuple([integer(each, expected) for each in value])


def positive(value: object) -> int:
    if (number := integer(value, "a positive int")) < 1:
        raise ValueError("a positive int")
    return number


def real(value: object) -> float:
    """A float, or an int in its place. NaN is none."""
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):
        raise TypeError("a float")
    if math.isnan(value):
        raise ValueError("a number")
    return float(value)


def numbered(*names: str) -> Callable[[object], int]:
    """An enumeration given by name or by number. The operator gets the number."""
    expected = f"0 to {len(names) - 1} or one of {', '.join(map(repr, names))}"

    def parse(value: object) -> int:
        if isinstance(value, str):
            if value not in names:
                raise ValueError(expected)
            return names.index(value)
        if not 0 <= (number := integer(value, expected)) < len(names):
            raise ValueError(expected)
        return number

    return parse


def only(supported: object, reason: str) -> Parser:
    """For a parameter of which a kernel accepts every value, and mishandles all but one."""
    expected = f"{supported!r} ({reason})"

    def parse(value: object) -> object:
        if value is supported:
            return value
        if type(supported) is int:
            value = integer(value, expected)
        elif supported is not None and not isinstance(value, type(supported)):
            raise TypeError(expected)
        if supported is None or value != supported:
            raise ValueError(expected)
        return supported

    return parse


def _instance_of(kind: type, expected: str) -> Parser:
    def parse(value: object) -> object:
        if not isinstance(value, kind):
            raise TypeError(expected)
        return value

    return parse


def one_of(*choices: object) -> Parser:
    def parse(value: object) -> object:
        same_type = [each for each in choices if type(each) is type(value)]
        if value not in same_type:
            raise (ValueError if same_type else TypeError)(" or ".join(map(repr, choices)))
        return value

    return parse


def _sequence(items: Sequence[Parser], any_length: bool) -> Parser:
    def parse(value: object) -> tuple[object, ...]:
        expected = "a tuple or list" if any_length else f"a tuple or list of {len(items)} items"
        if not isinstance(value, (tuple, list)):
            raise TypeError(expected)
        if not any_length and len(value) != len(items):
            raise ValueError(expected)
        try:
            return tuple(items[0 if any_length else at](each) for at, each in enumerate(value))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{expected}, each {error}") from None

    return parse


def _union(choices: Sequence[Parser]) -> Parser:
    def parse(value: object) -> object:
        errors = []
        for choice in choices:
            try:
                return choice(value)
            except (TypeError, ValueError) as error:
                errors.append(error)
        kind = ValueError if any(isinstance(each, ValueError) for each in errors) else TypeError
        raise kind(" or ".join(map(str, errors)))

    return parse


_PLAIN: dict[object, Parser] = {
    int: integer,
    float: real,
    bool: _instance_of(bool, "a bool"),
    str: _instance_of(str, "a str"),
    type(None): _instance_of(type(None), "None"),
}


def alternatives(annotation: object) -> tuple[object, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def is_sequence(annotation: object) -> bool:
    return typing.get_origin(annotation) in (tuple, list, Sequence)


def samples_of(annotation: object) -> list[object]:
    """A value of each kind that an annotation allows."""
    items = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return list(items)
    inner = [value for each in items for value in samples_of(each)]
    if is_sequence(annotation):
        return [(value,) for value in inner]
    return inner + [value for value in (None, False, 1, 0.5, "text") if type(value) is annotation]


def parser_for(annotation: object) -> Parser:
    """Raises ValueError for a type that no setting can have."""
    choices, items = alternatives(annotation), typing.get_args(annotation)
    if len(choices) > 1:
        # A float would take an int too, and change its kind.
        return _union([parser_for(each) for each in sorted(choices, key=lambda each: each is float and int in choices)])
    if typing.get_origin(annotation) is typing.Literal:
        return one_of(*items)
    if is_sequence(annotation) and items:
        any_length = typing.get_origin(annotation) is not tuple or items[-1] is ...
        return _sequence([parser_for(each) for each in items if each is not ...], any_length)
    if annotation not in _PLAIN:
        raise ValueError(f"a setting is a bool, int, float, str, Literal, None or a sequence of them, got {annotation}")
    return _PLAIN[annotation]
