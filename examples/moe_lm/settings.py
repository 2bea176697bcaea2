"""Reads a YAML file into pydantic models, and words each fault in one line."""

import difflib
import re
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

_EXPONENT_FORM = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_WANTED = {"int_type": "a whole number", "float_type": "a number", "string_type": "text in quotes"}


class InputError(ValueError):
    """A fault in what the user supplied, described in one line."""


class Settings(pydantic.BaseModel, frozen=True, strict=True, extra="forbid"):
    """A section of a file, which gives no field twice."""


_Settings = TypeVar("_Settings", bound=Settings)


def between(low: float, high: float, default: object = ...) -> Any:
    """Declare a numeric field with its inclusive range."""
    return pydantic.Field(default, ge=low, le=high, description=f"from {low} to {high}")


def read_text(path: Path) -> str:
    """Read a UTF-8 file, without its byte-order mark and with plain newlines."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def load_settings(kind: type[_Settings], path: Path) -> _Settings:
    text = read_text(path)
    try:
        return validated(kind, yaml.load(text, _UniqueKeyLoader))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: invalid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None


def validated(kind: type[_Settings], given: object, prefix: str = "") -> _Settings:
    try:
        return kind.model_validate(given)
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        fault = min(error.errors(), key=lambda each: each["type"] not in ("extra_forbidden", "invalid_key"))
        raise InputError(_in_words(kind, fault, prefix)) from None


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


def _in_words(section: Any, fault: Any, prefix: str) -> str:
    path, problem, value = [str(key) for key in fault["loc"]], fault["type"], fault["input"]
    for key in path if problem == "model_type" else path[:-1]:
        section = section.model_fields[key].annotation
    name, keys = prefix + ".".join(path), ", ".join(section.model_fields)
    if problem == "value_error":
        return str(fault["ctx"]["error"])
    if problem == "model_type":
        return f"{name or 'the file'} must hold the keys {keys}"
    if problem == "missing":
        return f"missing key {name!r}"
    if path[-1] not in section.model_fields:
        close = difflib.get_close_matches(path[-1].lower(), section.model_fields, n=1)
        return f"unknown key {name!r}; " + (f"did you mean {close[0]!r}?" if close else f"the keys are {keys}")
    got = f"a {type(value).__name__}" if isinstance(value, list | dict) else repr(value)
    message = f"{name} must be {_WANTED.get(problem) or section.model_fields[path[-1]].description}, got {got}"
    if problem == "float_type" and isinstance(value, str) and _EXPONENT_FORM.fullmatch(value):
        message += "; YAML reads that as text: write a dot and a signed exponent, unquoted, as in 1.0e-3"
    return message
