"""Tells HyperParallel's DTensors from plain tensors. To C++ and to a graph, one looks like its own shard."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import NoReturn

from mindspore import Tensor

from .private_capture import tensors_given_to_the_compiler
from .values import Plan

ADAPTER = "ms_ops.adapters.hyper_parallel"

# The adapter's, while it is enabled. It takes the operator, a Cell's strategy, the precision, tensors and settings.
planner: Callable[..., Plan] | None = None
_plain_types: set[type] = {Tensor, type(None)}


def any_among(values: Iterable[object]) -> bool:
    for kind in map(type, values):
        if kind not in _plain_types:
            if issubclass(kind, Tensor) and hasattr(kind, "to_local"):
                return True
            _plain_types.add(kind)
    return False


def refuse(label: str) -> NoReturn:
    if planner is None:
        raise TypeError(f"{label}: got a DTensor. Call {ADAPTER}.enable() first, or pass its to_local().")
    raise TypeError(f"{label}: this takes one rank's own tensors, but got a DTensor. Pass its to_local().")


def refuse_in_a_graph(label: str) -> None:
    if "hyper_parallel" in sys.modules and any_among(tensors_given_to_the_compiler()):
        raise TypeError(
            f"{label}: the graph was given a DTensor, and would take its shard for the whole. Call the operator "
            f"eagerly, after {ADAPTER}.enable(), or give the graph the DTensor's to_local()."
        )
