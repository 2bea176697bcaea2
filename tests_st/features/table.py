"""The features. Each takes calls and a mode, and checks the calls' values and gradients with itself turned on."""

from dataclasses import dataclass, field
from functools import partial
from typing import Callable

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.common.initializer import Initializer, initializer
from mindspore.nn.utils import no_init_parameters

from tests_st.features.batch import Batch
from tests_st.harness.arrays import assert_close, dtype_of, is_float, to_array, to_tensor, widen
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.running import check, context_for, unknown_sizes

FLOATS = (ms.float32, ms.float16, ms.bfloat16)


@dataclass(frozen=True)
class Feature:
    name: str
    check: Callable
    modes: tuple[str, ...] = ("pynative", "jit")
    dtype: str = "float32"  # of the inputs
    with_cells: bool = False
    leaves_out: tuple[str, ...] = ()

    def __repr__(self):
        return self.name


def compiled(function, mode):
    return ms.jit(function) if mode == "jit" else function


def around(wrap, precision=None, output_dtype=None):
    """For a feature that wraps the model and changes none of its numbers."""

    def run(calls, mode):
        batch = Batch(calls)
        step = compiled(batch.both_ways(wrap(batch.model)), mode)
        for _ in range(2):  # A graph, a trace or a cached executor is used again only the second time.
            outputs, gradients = step(*batch.tensors(), *batch.weights())
            batch.check_outputs(outputs, precision, *filter(None, [output_dtype]))
            batch.check_gradients(gradients, precision)

    return run


def scaled(tensors, factor):
    return tuple([each * factor if each.dtype in FLOATS else each for each in tensors])


# Mixed precision


def in_cast_model(dtype):
    def output_dtype(call, at):
        keeps_its_own = call.operator.output_dtypes[at] in ("int32", "float32", "ref", "cos", "sin", "probs")
        return call.dtypes[at] if keeps_its_own else dtype

    return output_dtype


def to_float(dtype):
    return around(lambda model: model.to_float(getattr(ms, dtype)), "float16", in_cast_model(dtype))


def amp(level):
    def output_dtype(call, at):
        return call.dtypes[at]

    return around(partial(ms.amp.auto_mixed_precision, amp_level=level), "float16", output_dtype)


# Recomputing and reusing


def recomputed_cell(model):
    model.recompute()
    return model


def recomputed(**options):
    def wrap(model):
        def forward(*inputs):
            return ms.recompute(model, *inputs, **options)

        return forward

    return around(wrap)


class Reused(nn.Cell):
    @ms.lazy_inline
    def __init__(self, model):
        super().__init__()
        self.model = model

    def construct(self, *inputs):
        return self.model(*inputs)


# Capturing


def captured(**options):
    def wrap(model):
        def forward(*inputs):
            return model(*inputs)

        return ms.jit(forward, **options)

    return around(wrap)


def with_dynamic_shapes(calls, mode):
    batch = Batch(calls)
    batch.model.construct = ms.jit(batch.model)
    batch.model.set_inputs(*map(unknown_sizes, batch.tensors()))
    outputs, gradients = batch.both_ways(batch.model)(*batch.tensors(), *batch.weights())
    batch.check_outputs(outputs, None)
    batch.check_gradients(gradients, None)


# Control flow


def under_if(model):
    switch = ms.Parameter(ms.Tensor(1.0), name="switch", requires_grad=False)

    def forward(*inputs):
        if switch > 0:
            return model(*inputs)
        return model(*scaled(inputs, 2))

    return forward


def under_while(model):
    turns = ms.Parameter(ms.Tensor(2.0), name="turns", requires_grad=False)

    def forward(*inputs):
        outputs, left = model(*scaled(inputs, 2)), turns * 1
        while left > 0:
            outputs, left = model(*scaled(inputs, left)), left - 1
        return outputs

    return forward


# Writing in place


def doubled_in_place(tensor):
    if tensor.dtype in FLOATS:
        tensor.copy_(tensor * 2)
    return tensor


def input_written_before(model):
    def forward(*inputs):
        halves = scaled(inputs, 0.5)
        for each in halves:
            doubled_in_place(each)
        return model(*halves)

    return forward


def result_written_after(model):
    def forward(*inputs):
        return scaled(tuple([doubled_in_place(each) for each in model(*inputs)]), 0.5)

    return forward


FEATURES = [
    Feature("nothing", around(lambda model: model), with_cells=True),
    Feature("to_float(float16)", to_float("float16"), with_cells=True),
    Feature("to_float(float32)", to_float("float32"), dtype="float16", with_cells=True),
    *(Feature(f"amp {level}", amp(level), with_cells=True) for level in ("O1", "O2", "O3", "auto")),
    Feature("Cell.recompute", around(recomputed_cell)),
    Feature("reentrant recompute", recomputed()),
    Feature("non-reentrant recompute", recomputed(use_reentrant=False), modes=("pynative",)),
    Feature("lazy_inline", around(Reused), modes=("jit",)),
    *(Feature(f"{how} capture", captured(capture_mode=how), ("pynative",)) for how in ("ast", "bytecode", "trace")),
    Feature("dynamic shapes under an eager gradient", with_dynamic_shapes, modes=("pynative",)),
    Feature("if", around(under_if), modes=("jit",)),
    Feature("while", around(under_while), modes=("jit",)),
    Feature("input written before", around(input_written_before)),
    Feature("result written after", around(result_written_after)),
]
