"""Strict reading of a YAML file into nested dataclasses."""

import dataclasses
import difflib
import re
from pathlib import Path
from typing import Any, TypeVar

import yaml

Settings = TypeVar("Settings")

_TYPE_NAMES = {int: "a whole number", float: "a number", str: "text in quotes"}
_EXPONENT_FORM = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


class InputError(ValueError):
    """A fault in what the user supplied, described in one line."""


def between(low: float, high: float) -> Any:
    """Declare a numeric field with its inclusive range."""
    return dataclasses.field(metadata={"range": (low, high)})


def read_text(path: Path) -> str:
    """Read a UTF-8 file, without its byte-order mark and with plain newlines."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def load_settings(kind: type[Settings], path: Path) -> Settings:
    """Fill the dataclass `kind` from a file that gives each of its fields exactly once."""
    text = read_text(path)
    try:
        return _build(kind, yaml.load(text, _UniqueKeyLoader), "")
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: invalid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None


def check_ranges(settings: Any, prefix: str = "") -> None:
    """Refuse a field of the dataclass `settings` that lies outside its declared range."""
    for field in dataclasses.fields(settings):
        if "range" in field.metadata:
            low, high = field.metadata["range"]
            value = getattr(settings, field.name)
            if not low <= value <= high:
                raise InputError(f"{prefix}{field.name} must be from {low} to {high}, got {value}")


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML alone keeps the last of two equal keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise InputError(f"duplicate key {key.value!r} on line {key.start_mark.line + 1}")
            seen.add(key.value)
        return mapping


def _build(kind: Any, given: Any, prefix: str) -> Any:
    types = {field.name: field.type for field in dataclasses.fields(kind)}
    if not isinstance(given, dict):
        raise InputError(f"{prefix.rstrip('.') or 'the file'} must hold the keys {', '.join(types)}")
    for key in given:
        if key not in types:
            close = difflib.get_close_matches(str(key).lower(), types, n=1)
            advice = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(types)}"
            raise InputError(f"unknown key {prefix + str(key)!r}; {advice}")
    for key in types:
        if key not in given:
            raise InputError(f"missing key {prefix + key!r}")
    settings = kind(**{key: _convert(types[key], given[key], prefix + key) for key in types})
    check_ranges(settings, prefix)
    return settings


def _convert(kind: Any, value: Any, name: str) -> Any:
    if dataclasses.is_dataclass(kind):
        return _build(kind, value, f"{name}.")
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    got = f"a {type(value).__name__}" if isinstance(value, list | dict) else repr(value)
    message = f"{name} must be {_TYPE_NAMES[kind]}, got {got}"
    if kind is float and isinstance(value, str) and _EXPONENT_FORM.fullmatch(value):
        message += "; YAML reads that as text: write a dot and a signed exponent, unquoted, as in 1.0e-3"
    raise InputError(message)
