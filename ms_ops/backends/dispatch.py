"""Checks each call against its declaration and hands it to the device's back end."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from mindspore import Tensor, bfloat16, float32, ops

from ..core.call import Argument, NotATensor, TensorSpec, resolve
from ..core.declaration import Operator
from ..core.settings import parse_settings
from . import cpu, native
from .private_api import Planner, device_target, dtype_name

# `(tensors, settings) -> output or outputs`, with both in the declared order and None for an absent tensor.
Launch = Callable[[Any, Any], Any]

# Now rather than at the first call, because a graph loaded from MindIR needs our shape inference too.
native.load("cpu")


def bind(operator: Operator) -> Launch:
    """The function that runs `operator` on this rank's tensors, eagerly or in a graph."""
    eager, compiled = functools.partial(plan_eager, operator), functools.partial(plan_compiled, operator)
    planner = Planner(f"plan_{operator.name}", eager, compiled)

    def run(tensors: Any, settings: Any) -> Any:
        return planner(tensors, settings)(tensors, settings)

    return run


def plan_eager(operator: Operator, tensors: Any, settings: Any) -> Launch:
    parsed = parse_settings(operator, settings)
    if not isinstance(tensors, (tuple, list)):
        _refuse_container(operator, type(tensors).__name__)
    described: Any = tuple([(each.dtype, each.shape) if isinstance(each, Tensor) else type(each) for each in tensors])
    return _eager_plan(operator, described, parsed, device_target())


def plan_compiled(operator: Operator, arguments: tuple[Argument, ...] | NotATensor, settings: Sequence[Any]) -> Launch:
    parsed = parse_settings(operator, settings)
    if isinstance(arguments, NotATensor):
        _refuse_container(operator, arguments.type_name)
    return _compiled_plan(operator, arguments, parsed, device_target())


@functools.lru_cache(4096)
def _eager_plan(operator: Operator, described: tuple[Any, ...], settings: tuple[Any, ...], device: str) -> Launch:
    return _backend(operator, device).plan(resolve(operator, [_argument(each) for each in described], settings), False)


@functools.lru_cache(4096)
def _compiled_plan(
    operator: Operator, arguments: tuple[Argument, ...], settings: tuple[Any, ...], device: str
) -> Launch:
    call = resolve(operator, arguments, settings)
    if any(spec.shape == () for spec in call.outputs.values()):
        return _as_vectors(bind(operator))
    return _backend(operator, device).plan(call, True)


def _as_vectors(run: Launch) -> Launch:
    """Where C++ gives the dtype, a graph takes an output of rank 0 for a Python number."""

    def launch(tensors: Any, settings: Any) -> Any:
        dtype = tensors[0].dtype
        wide = float32 if dtype == bfloat16 else dtype  # no CPU graph can reshape bfloat16
        vectors = tuple([ops.expand_dims(each.astype(wide), 0) for each in tensors])
        return ops.squeeze(run(vectors, settings), 0).astype(dtype)

    return launch


def _backend(operator: Operator, device: str) -> Any:
    if device == "CPU":
        return cpu
    raise RuntimeError(f"{operator.label}: ms_ops runs on CPU, but the device is {device}")


def _argument(described: tuple[Any, Sequence[int]] | type) -> Argument:
    if isinstance(described, tuple):
        return TensorSpec(dtype_name(described[0]), tuple(described[1]))
    return None if described is type(None) else NotATensor(described.__name__)


def _refuse_container(operator: Operator, type_name: str) -> NoReturn:
    raise TypeError(f"{operator.label}: {operator.inputs[0].name} must be a tuple or list of Tensors, got {type_name}")
