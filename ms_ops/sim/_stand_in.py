"""Declaring and loading stand-ins: NumPy functions that run in place of CANN's."""

import importlib
import inspect
import os
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ._prototype import Prototype, parse

_Function = TypeVar("_Function", bound=Callable[..., object])


@dataclass(frozen=True)
class StandIn:
    prototype: Prototype
    function: Callable[..., object]


_declared: dict[str, StandIn] = {}
_loading = False


def stand_in(prototype: str) -> Callable[[_Function], _Function]:
    """Declares a NumPy function that the simulator runs in place of an aclnn function.

        @stand_in("aclnnMuls(const aclTensor *x, const aclScalar *factor, aclTensor *y)")
        def muls(x, factor, y):
            y[...] = x * factor

    Pass the file that holds it to `python -m ms_ops.sim --stand-ins`. The function gets the parameters by position, and
    writes its outputs in place. A tensor is an array (bfloat16 is widened to float32, and rounded afterwards), CANN's
    lists and arrays are lists, a scalar or an enum is a number, `char *` is a str, and a null pointer is None.

    Args:
        prototype: That of the function's GetWorkspaceSize. The suffix and the last two parameters may be left out.
    """
    return _declare(parse(prototype))


def older_stand_in(operator: str) -> Callable[[_Function], _Function]:
    """Declares `function(inputs, outputs, attributes)` for an operator of the older aclop interface, as "ReduceMean".

    It gets two lists of arrays, with None for an input that is left out, and a dict.
    """
    if not isinstance(operator, str) or not re.fullmatch(r"\w+", operator, re.ASCII):
        raise ValueError(f"{operator!r} is not the name of an operator, such as 'ReduceMean'")
    return _declare(Prototype(f"aclop{operator}", ("inputs", "outputs", "attributes"), "LLA"))


def _declare(prototype: Prototype) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        try:
            inspect.signature(function).bind(*prototype.names)
        except TypeError as error:
            names = ", ".join(prototype.names)
            raise TypeError(f"the stand-in for {prototype.function} must take ({names}): {error}") from None
        if not _loading and _is_ignored_by_this_run(prototype):
            raise RuntimeError(
                f"this run does not use the stand-in for {prototype.function}: pass its file with --stand-ins"
            )
        if prototype.function in _declared:
            raise ValueError(f"{prototype.function} has two stand-ins")
        _declared[prototype.function] = StandIn(prototype, function)
        return function

    return declare


def _is_ignored_by_this_run(prototype: Prototype) -> bool:
    """The functions are fixed before a rank starts, so declaring another one in it would have no effect."""
    table = os.environ.get("ASCEND_SIM_SLOTS")
    return table is not None and row(prototype) not in Path(table).read_text().splitlines()


def row(prototype: Prototype) -> str:
    """A stand-in's line in the table that custom_kernels/sim/slots.cc reads."""
    return f"{prototype.function} {prototype.kinds} {','.join(prototype.names)}"


def load(files: Iterable[Path | str]) -> dict[str, StandIn]:
    """Ours, and then those of each file, which take the place of earlier ones. Call it once in a process."""
    global _loading
    _loading = True
    package = importlib.import_module(f"{__package__}.stand_ins")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    loaded = dict(_declared)
    for file in files:
        _declared.clear()
        sys.path.insert(0, str(Path(file).parent))  # As for a script, so that it can import its neighbours.
        runpy.run_path(str(file))
        if not _declared:
            raise ValueError(f"{file} declares no stand-in")
        loaded |= _declared
    return loaded
