"""MindSpore's private API for the ways in which it reads a program, other than parsing its source into a graph."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from mindspore.graph._parse.resources import convert_object_map
from mindspore.graph.api import _add_flags, _CellGraphExecutor, _JitExecutor
from mindspore.graph.jit_context import jit_context
from mindspore.nn import Cell
from mindspore.rewrite.common.namespace import _subtree_black_list
from mindspore.rewrite.parsers.assign_parser import AssignParser

_COMPILERS = (_CellGraphExecutor.compile.__code__, _JitExecutor.compile.__code__)
_Function = TypeVar("_Function", bound=Callable[..., object])
_Cell = TypeVar("_Cell", bound=type)


def is_tracing() -> bool:
    """Whether `jit(capture_mode="trace")` is recording the eager calls."""
    return jit_context() is not None


def _compiler_locals() -> Mapping[str, object]:
    """Those of the call that is compiling a graph, perhaps on another thread."""
    frames = (frame for innermost in sys._current_frames().values() for frame, _ in traceback.walk_stack(innermost))
    return next((frame.f_locals for frame in frames if frame.f_code in _COMPILERS), {})


def current_compilation() -> object:
    """MindSpore's name for the graph that it is compiling."""
    return _compiler_locals().get("phase")


def cell_being_compiled() -> Cell | None:
    names = _compiler_locals()
    cell = names.get("obj", getattr(names.get("self"), "obj", None))
    return cell if isinstance(cell, Cell) else None


def tensors_given_to_the_compiler() -> Iterator[object]:
    """The arguments of the graph being compiled, out of their containers, and the Parameters of its Cell."""
    names, cell = _compiler_locals(), cell_being_compiled()
    pending = [names.get("args"), names.get("kwargs"), list(cell.get_parameters()) if cell else ()]
    while pending:
        value = pending.pop()
        if isinstance(value, (tuple, list, dict)):
            pending += value.values() if isinstance(value, dict) else value
        else:
            yield value


def indivisible(function: _Function) -> _Function:
    """Has MindSpore treat a function as it treats its own, rather than follow it into our planning code.

    Bytecode capture then compiles it from its source, and amp O1, which rewrites source, calls it as it is.
    """
    convert_object_map[function] = function
    AssignParser._function_parse_black_list.append(function)
    return function


def inlined(function: _Function) -> _Function:
    """For the functions between a call and its branch on empty tensors.

    MindSpore keeps a function with a branch as a call if two places use it, and a call cannot take None.
    """
    return _add_flags(function, force_inline=True)


def indivisible_cell(cell: _Cell) -> _Cell:
    _subtree_black_list.append(cell)
    return cell
