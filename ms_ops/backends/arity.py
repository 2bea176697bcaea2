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
    return _wrapper(count, ", ".join(others))(function)


@functools.cache
def _wrapper(count: int, others: str) -> Callable[..., Any]:
    inputs = "".join(f"input_{index}, " for index in range(count))
    lines = [
        "def wrap(function):\n",
        f"    def spread({inputs}{others}):\n",
        f"        return function(({inputs}), {others})\n",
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
