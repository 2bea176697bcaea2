"""Writes a function as Python text.

MindSpore compiles from source, and takes about a millisecond for every function that it meets. So the steps of a plan
become the statements of one flat function, rather than closures that wrap each other.
"""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import linecache
import os
import re
import textwrap
import types
from collections.abc import Callable, Iterable

from .._core.schema import Function
from .private_capture import inlined

_text_numbers = itertools.count(1)


def tuple_of(expressions: Iterable[str]) -> str:
    return f"({''.join(f'{each}, ' for each in expressions)})"


class Source:
    """The statements so far. Methods take and return expressions, as text."""

    def __init__(self, compiled: bool = True) -> None:
        self.compiled = compiled  # False for a function that only runs eagerly
        self._lines: list[str] = []
        self._constants: list[object] = []
        self._indent = " " * 8

    def constant(self, value: object) -> str:
        """A closure variable, so that one text serves every value."""
        if value is None:
            return "None"
        self._constants.append(value)
        return f"_c{len(self._constants) - 1}"

    def line(self, statement: str) -> None:
        self._lines.append(f"{self._indent}{statement}\n")

    def let(self, expression: str) -> str:
        name = f"_v{len(self._lines)}"
        self.line(f"{name} = {expression}")
        return name

    def call(self, function: object, *arguments: str) -> str:
        return self.let(f"{self.constant(function)}({', '.join(arguments)})")

    def branch(self, write: Callable[[], str]) -> str:
        """An inner function without parameters. `write` adds its statements, and returns its result."""
        name = f"_branch{len(self._lines)}"
        self.line(f"def {name}():")
        self._indent += "    "
        self.line(f"return {write()}")
        self._indent = self._indent[:-4]
        return name

    def function(self, name: str, parameters: Iterable[str], result: str) -> Function:
        name, constants = re.sub(r"\W|^(?=\d)", "_", name), (f"_c{index}" for index in range(len(self._constants)))
        head = f"def _make({', '.join(constants)}):\n    def {name}({', '.join(parameters)}):\n"
        text = f"{head}{''.join(self._lines)}        return {result}\n    return {name}\n"
        return inlined(_maker(text)(*self._constants))


def _file_with(text: str) -> str:
    """MindSpore looks a function's text up by file name, and warns unless that file exists.

    So each text gets its own spelling of this file's path: its number in binary, with "./" for 1 and "/" for 0.
    """
    directory, name = os.path.split(__file__)
    filename = f"{directory}/{''.join('./' if bit == '1' else '/' for bit in f'{next(_text_numbers):b}')}{name}"
    linecache.cache[filename] = (0, None, text.splitlines(keepends=True), filename)
    return filename


@functools.cache
def _maker(text: str) -> Callable[..., Function]:
    namespace: dict[str, object] = {"__name__": __name__}
    exec(compile(text, _file_with(text), "exec"), namespace)
    return namespace["_make"]  # type: ignore[return-value]


@functools.cache
def all_by_position(function: Function) -> Function:
    """A twin without keyword-only parameters. In a bprop or a Morph, a keyword argument has to be a constant."""
    code = function.__code__
    if not code.co_kwonlyargcount:
        return function
    node = next(
        each
        for each in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function))))
        if isinstance(each, ast.FunctionDef)
    )
    node.args.args += node.args.kwonlyargs
    node.args.kwonlyargs, node.args.kw_defaults, node.args.defaults, node.decorator_list = [], [], [], []
    count, filename = code.co_argcount + code.co_kwonlyargcount, _file_with(ast.unparse(node) + "\n")
    code = code.replace(co_argcount=count, co_kwonlyargcount=0, co_filename=filename, co_firstlineno=1)
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)
