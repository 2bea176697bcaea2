"""The declared operators, by name. A running graph and a loaded MindIR file know an operator by its name alone."""

from __future__ import annotations

import re

from .schema import Declaration

OWN_NAMESPACE = "ms_ops::"
OPERATORS: dict[str, Declaration] = {}


def check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w+(\.\w+)*::\w+(\.\w+)*", name, re.ASCII):
        raise ValueError(f"an operator's name must have the form 'namespace::name', got {name!r}")
    if name in OPERATORS:
        module = OPERATORS[name].body.function.__module__
        raise ValueError(f"an operator named {name!r} is already declared, in {module}. Choose another name.")


def register(declaration: Declaration) -> None:
    check_name(declaration.name)
    OPERATORS[declaration.name] = declaration


def named(name: str) -> Declaration:
    if name not in OPERATORS:
        raise ValueError(f"the operator {name} is not declared. Import the package that declares it first.")
    return OPERATORS[name]


def declaration_of(function: object, caller: str) -> Declaration:
    declaration = getattr(function, "_declaration", None)
    if not isinstance(declaration, Declaration) or isinstance(function, type):
        raise TypeError(f"{caller}: operator must be an operator's function or Cell from ms_ops, got {function!r}")
    return declaration
