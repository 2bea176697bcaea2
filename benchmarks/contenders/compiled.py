"""The contenders that run under `ms.jit`. PyNative mode would spin one core while it waits for a kernel."""

import dataclasses
import logging
import re
import weakref
from collections.abc import Mapping, Sequence

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

import ms_ops

from ..case import Case, Function
from ..sampling import sample
from .entry import Entry, Unavailable, timed

_MISSING_KERNEL = re.compile(r"(?:Select CPU operator|Unsupported op )\[(\w+)\]")


class _Compiled(nn.Cell):
    """Unlike a bare `ms.jit`, a Cell compiles one function many times without a warning."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    @ms.jit
    def construct(self, *tensors: Tensor) -> object:
        return self.function(*tensors)


def ours(case: Case, inputs: Sequence[np.ndarray], dtype: str) -> list[Entry]:
    tensors = _tensors(case, inputs, dtype)
    return [compile_entry(name, function, tensors) for name, function in case.formulations["ms_ops"].items()]


def builtins(case: Case, inputs: Sequence[np.ndarray], dtype: str) -> list[Entry]:
    return _compile_supported(case.formulations["mindspore"], _tensors(case, inputs, dtype))


def builtins_through_float32(case: Case, inputs: Sequence[np.ndarray], dtype: str) -> list[Entry]:
    """Cast up, compose and cast back: the way round a built-in that lacks bfloat16."""
    if dtype != "bfloat16" or case.overwrites_first:
        return []
    tensors, formulations = _tensors(case, inputs, dtype), case.formulations["mindspore"]
    return [compile_entry(name, _through_float32(function), tensors) for name, function in formulations.items()]


def launch(case: Case, inputs: Sequence[np.ndarray], dtype: str) -> list[Entry]:
    """The fixed cost of a jit call, which a model pays once per step and not once per operator."""
    return [dataclasses.replace(compile_entry("neg", ops.neg, [Tensor([1.0], ms.float32)]), result=None)]


def _cast(tensors: Sequence[Tensor], source: object, target: object) -> list[Tensor]:
    return [tensor.astype(target) if tensor.dtype == source else tensor for tensor in tensors]


def _through_float32(function: Function) -> Function:
    def widened(*tensors: Tensor) -> object:
        outputs = function(*_cast(tensors, ms.bfloat16, ms.float32))
        return tuple(_cast(outputs if isinstance(outputs, tuple) else (outputs,), ms.float32, ms.bfloat16))

    return widened


def in_pool(array: np.ndarray) -> Tensor:
    """In MindSpore's own memory, like the tensors of a model. NumPy's may be in huge pages."""
    return ms_ops.tensor_move(Tensor.from_numpy(array))


def _free(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        tensor.untyped_storage().resize_(0)


def _tensors(case: Case, inputs: Sequence[np.ndarray], dtype: str) -> list[Tensor]:
    tensors = [
        Tensor.from_numpy(array).astype(getattr(ms, dtype))
        if array.dtype.kind == "f" and dtype != "float32"
        else in_pool(array)
        for array in inputs
    ]
    return [ms.Parameter(tensors[0], name="ref"), *tensors[1:]] if case.overwrites_first else tensors


def _compile_supported(formulations: Mapping[str, Function], tensors: Sequence[Tensor]) -> list[Entry]:
    entries, lacking = [], set()
    for name, function in formulations.items():
        try:
            entries.append(compile_entry(name, function, tensors))
        except (TypeError, RuntimeError) as error:
            missing = _MISSING_KERNEL.search(str(error))
            if missing is None or all(tensor.dtype != ms.bfloat16 for tensor in tensors):
                raise
            lacking.add(missing[1])
    if not entries:
        raise Unavailable(f"no bfloat16 in {', '.join(sorted(lacking))}")
    return entries


def compile_entry(name: str, function: Function, tensors: Sequence[Tensor]) -> Entry:
    """A function that returns nothing has its result in the first tensor. The tensors are freed with the entry."""
    compiled = _Compiled(function)

    def run() -> tuple[Tensor, ...]:
        outputs = compiled(*tensors)
        outputs = outputs if isinstance(outputs, tuple) else (tensors[0] if outputs is None else outputs,)
        # A call with several outputs returns early. Asking for a shape sleeps until it ends; synchronize() would spin.
        _ = outputs[0].shape
        ms.runtime.synchronize()
        return outputs

    # On CPU a process's first synchronize() only logs an error. The later ones wait.
    logging.disable(logging.ERROR)
    ms.runtime.synchronize()
    logging.disable(logging.NOTSET)

    result = [sample(output.asnumpy()) for output in run()]
    weakref.finalize(run, _free, tensors).atexit = False  # MindSpore keeps a graph's inputs for good.
    return Entry(name, timed(run), result)
