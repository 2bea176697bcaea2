"""Graph functions with a given number of parameters. Neither a bprop nor a Morph may take `*args`."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
from collections.abc import Callable
from typing import Any

_spellings = itertools.count(1)


def with_arity(count: int, function: Callable[..., Any], *others: str) -> Callable[..., Any]:
    """`function(inputs, *others)` as a function of `count` inputs and then the parameters named in `others`."""
    inputs, rest = _inputs(count, "{}"), ", ".join(others)
    return _wrapper(f"{inputs}{rest}", f"function(({inputs}), {rest})")(function)


def mapping(count: int, function: Callable[[Any], Any]) -> Callable[..., tuple[Any, ...]]:
    """`function` of each of `count` inputs. A loop over a tuple takes the square of its length to compile."""
    return _wrapper(_inputs(count, "{}"), f"({_inputs(count, 'function({})')})")(function)


def _inputs(count: int, form: str) -> str:
    return "".join(f"{form.format(f'input_{index}')}, " for index in range(count))


@functools.cache
def _wrapper(parameters: str, result: str) -> Callable[..., Any]:
    lines = [
        "def wrap(function):\n",
        f"    def spread({parameters}):\n",
        f"        return {result}\n",
        "    return spread\n",
    ]
    # MindSpore compiles a function from its source text, which it looks up here. It warns unless the name is that of a
    # real file, so each text gets its own spelling of this file's path.
    directory, name = os.path.split(__file__)
    filename = os.path.join(directory, *["."] * next(_spellings), name)
    linecache.cache[filename] = (0, None, lines, filename)
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile("".join(lines), filename, "exec"), namespace)
    return namespace["wrap"]
