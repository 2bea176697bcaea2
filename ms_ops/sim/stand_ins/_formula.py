"""What the stand-ins share: they compute in float64 or int64, and round once, into the output."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._stand_in import stand_in

Array = np.ndarray
Function = TypeVar("Function", bound=Callable[..., Any])


def formula(prototype: str, limits: Callable[..., None] | None = None) -> Callable[[Function], Function]:
    """Registers a function that takes the inputs, widened, and returns the output or a tuple of them.

    A tensor that is not const is an output. If its name ends in "Ref", as in CANN, it is an input too.
    `limits` first gets all the arguments as they are, and refuses what CANN would.
    """
    declared = parameters(prototype)
    outputs = [place for place, (kind, _) in enumerate(declared) if kind == "aclTensor *"]
    inputs = [place for place, (_, name) in enumerate(declared) if place not in outputs or name.endswith("Ref")]

    def register(function: Function) -> Function:
        def run(*arguments: Any) -> None:
            if limits:
                limits(*arguments)
            with np.errstate(all="ignore"):
                results = function(*(wide(arguments[place]) for place in inputs))
                for place, result in zip(outputs, results if isinstance(results, tuple) else [results], strict=True):
                    put(arguments[place], result)

        stand_in(prototype)(run)
        return function

    return register


def family(signature: str, **functions: Callable[..., Any]) -> None:
    """Registers formulas that have the same parameters, each under its name without "aclnn"."""
    for name, function in functions.items():
        formula(f"aclnn{name}({signature})")(function)


def parameters(prototype: str) -> list[tuple[str, str]]:
    """The type and the name of each parameter."""
    return [(kind.strip(), name) for kind, name in re.findall(r"([^(,]+?)(\w+)\s*[,)]", prototype)]


def wide(value: Any) -> Any:
    """A copy of a tensor in float64, int64 or bool. Anything else is returned as it is."""
    if not isinstance(value, np.ndarray):
        return value
    refuse(complex_numbers=value.dtype.kind == "c")
    if value.dtype in (np.bool_, np.uint64):
        return value.copy()
    return value.astype(np.int64 if value.dtype.kind in "iu" else np.float64)


def put(out: Array | None, value: Any) -> None:
    """Writes an output that the caller wants. The output has the shape, so a formula need not keep axes of 1."""
    if given(out) and value is not None:
        assert out is not None
        value = np.asarray(value)
        out[...] = value.reshape(out.shape) if value.size == out.size else value


def given(value: Any) -> bool:
    """MindSpore leaves an argument out as a null pointer, an empty tensor, or a list of nothing but those."""
    if isinstance(value, list | tuple):
        return any(map(given, value))
    return value is not None and np.size(value) > 0


def refuse(**conditions: Any) -> None:
    """Raises if a condition holds, and names it."""
    for name, holds in conditions.items():
        if holds:
            raise NotImplementedError(f"not simulated: {name.replace('_', ' ')}")


def require(holds: Any, rule: str) -> None:
    """For a call that CANN itself refuses."""
    if not holds:
        raise ValueError(f"CANN refuses this call: {rule}")


def choose(name: str, value: Any, choices: dict[Any, Any]) -> Any:
    """What an argument's value stands for. A value that is not listed is refused."""
    if value not in choices:
        raise NotImplementedError(f"not simulated: {name} {value!r}; it may be one of {list(choices)}")
    return choices[value]


def axes(dims: list[int] | None, x: Array) -> tuple[int, ...] | None:
    """No axes means all of them, and a scalar may be reduced along axis 0."""
    return tuple(dims) if dims and x.ndim else None


def in_range(indices: Array, count: int) -> Array:
    """For functions in which a negative index does not count from the end, as it would in NumPy."""
    outside = indices[(indices < 0) | (indices >= count)]
    if outside.size:
        raise IndexError(f"index {outside[0]} is outside [0, {count})")
    return indices
