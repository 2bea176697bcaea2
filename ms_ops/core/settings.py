"""Parsers for the arguments that are not tensors."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

from .declaration import Operator, Setting


class _Unknown:
    def __repr__(self) -> str:
        return "a value known only at run time"


# Stands for a setting that a graph learns only when it runs.
UNKNOWN: Any = _Unknown()

_INT64 = range(-(2**63), 2**63)


def _brief(value: Any) -> str:
    return reprlib.repr(value) if isinstance(value, (tuple, list)) else repr(value)[:200]


def parse_setting(label: str, setting: Setting, value: Any) -> Any:
    if value is UNKNOWN:
        if setting.mutable:
            return value
        raise TypeError(f"{label}: {setting.name} must be a constant in a graph, got {value!r}")
    try:
        return setting.parse(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{label}: {setting.name} must be {error}, got {_brief(value)}") from None


def parse_settings(operator: Operator, values: Sequence[Any]) -> tuple[Any, ...]:
    label = operator.label
    return tuple([parse_setting(label, each, value) for each, value in zip(operator.settings, values, strict=True)])


def integer(value: Any, expected: str = "an int") -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise TypeError(expected)
    if int(value) not in _INT64:
        raise ValueError(f"{expected} within 64 bits")
    return int(value)


def integers(value: Any, expected: str) -> tuple[int, ...]:
    if not isinstance(value, (tuple, list)):
        raise TypeError(expected)
    return tuple([integer(each, expected) for each in value])


def positive(value: Any) -> int:
    if integer(value, "a positive int") < 1:
        raise ValueError("a positive int")
    return int(value)


def numbered(*names: str) -> Callable[[Any], int]:
    """An enumeration given by name or by number."""
    expected = f"0 to {len(names) - 1} or one of {', '.join(map(repr, names))}"

    def parse(value: Any) -> int:
        if isinstance(value, str):
            if value not in names:
                raise ValueError(expected)
            return names.index(value)
        if not 0 <= integer(value, expected) < len(names):
            raise ValueError(expected)
        return int(value)

    return parse


def one_of(*names: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if not isinstance(value, str) or value not in names:
            raise (ValueError if isinstance(value, str) else TypeError)(" or ".join(map(repr, names)))
        return str(value)

    return parse


def only(supported: Any, reason: str) -> Callable[[Any], Any]:
    """A parameter that exists upstream, where every value but one is accepted and then mishandled."""
    expected = f"{supported!r} ({reason})"

    def parse(value: Any) -> Any:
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
