"""NsaCompress's routes on Ascend."""

from __future__ import annotations

import itertools
import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint

from ...backends.ascend.dynamic import output_shapes, zeros
from ...backends.dispatch import Launch
from ...backends.private_api import index_add, native_nsa_compress, native_nsa_compress_grad, tuple_to_tensor
from ...core.call import Call
from ...core.routes import Aclnn, Detour, Routes, Target
from ...core.settings import UNKNOWN
from .windows import window_starts


def _has_no_window(call: Call, target: Target) -> bool:
    return call.sizes.get("windows") == 0


def _beyond_the_kernel(call: Call, target: Target) -> bool:
    limits, block, stride = target.chip.nsa, call.sizes["block"], call.settings["compress_stride"]
    heads, head = call.sizes.get("heads", math.inf), call.sizes.get("head", math.inf)
    return (
        target.lacks_function(call)
        or call.settings["actual_seq_len"] is UNKNOWN
        or call.inputs["input"].dtype not in limits.dtypes
        or not (stride <= block <= limits.max_block and heads <= limits.max_heads and head <= limits.max_head)
        or any(size % limits.multiple for size in (block, stride, head))
    )


def _overflows_backward(call: Call, target: Target) -> bool:
    limits, heads, head = target.chip.nsa, call.sizes["heads"], call.sizes["head"]
    if head < limits.min_head_with_few_repeats and call.sizes["block"] * heads > limits.max_backward_repeats:
        return True
    return call.settings["actual_seq_len"][-1] * heads * head > limits.max_backward_elements


def _has_a_gap(call: Call, target: Target) -> bool:
    runs = [has_window for has_window, _ in itertools.groupby(window_starts(call), bool)]
    return runs.count(True) > 1


def _starts(call: Call) -> Launch:
    """The graph function for the first row of every window."""
    if call.settings["actual_seq_len"] is not UNKNOWN:
        known = Tensor(np.fromiter(itertools.chain(*window_starts(call)), np.int64))

        def constant(tensors: Any, settings: Any) -> Tensor:
            return known

        return constant
    forward, shapes = "output" in call.outputs, output_shapes(call)

    def computed(tensors: Any, settings: Any) -> Tensor:
        block, stride, offsets = settings[0], settings[1], tuple_to_tensor((0,) + settings[2], ms.int64)
        begins, lengths = offsets[:-1], offsets[1:] - offsets[:-1]
        counts = mint.clamp(mint.div(lengths - block, stride, rounding_mode="floor") + 1, min=0)
        totals = mint.cumsum(counts, 0)
        windows = mint.arange(shapes(tensors, settings)[0][0] if forward else tensors[0].shape[0], dtype=ms.int64)
        passed = totals.reshape((1, totals.shape[0])) <= windows.reshape((windows.shape[0], 1))
        sequences = mint.sum(passed.astype(ms.int64), 1)
        return mint.index_select(begins - (totals - counts) * stride, 0, sequences) + windows * stride

    return computed


def _composed(call: Call) -> Launch:
    starts_of, forward = _starts(call), "output" in call.outputs

    def run(tensors: Any, settings: Any) -> Any:
        starts, block, dtype = starts_of(tensors, settings), settings[0], tensors[0].dtype
        x, windows = tensors[-2].astype(ms.float32), starts.shape[0]
        heads, head = x.shape[1], x.shape[2]
        weight = tensors[-1].astype(ms.float32).reshape((block, heads, 1))
        rows = (starts.reshape((windows, 1)) + mint.arange(block, dtype=ms.int64)).reshape((windows * block,))
        blocks = mint.index_select(x, 0, rows).reshape((windows, block, heads, head))
        if forward:
            return mint.sum(blocks * weight, 1).astype(dtype)
        gradient = tensors[0].astype(ms.float32).reshape((windows, 1, heads, head))
        d_input = index_add(mint.zeros_like(x), 0, rows, (gradient * weight).reshape((windows * block, heads, head)))
        return d_input.astype(dtype), mint.sum(blocks * gradient, (0, 3)).astype(dtype)

    return run


def _through_mindspore(call: Call) -> Launch:
    native = native_nsa_compress if "output" in call.outputs else native_nsa_compress_grad
    return lambda tensors, settings: native(*tensors, *settings[:3])


_DETOURS = (
    Detour("no window", "every sequence is shorter than a block, so a tensor is empty", _has_no_window, zeros),
    Detour(
        "gathered and summed",
        "the chip lacks the kernel, or it does not take this dtype, these sizes or a variable actual_seq_len",
        _beyond_the_kernel,
        _composed,
    ),
)
_PAST_A_COUNTER = Detour(
    "gathered past a counter",
    "the kernel's repeat count would overflow with this many short heads in a block, or its offsets with this input",
    _overflows_backward,
    _composed,
)
_AROUND_A_GAP = Detour(
    "gathered around a gap",
    "the kernel may give a short sequence between two longer ones another's gradient",
    _has_a_gap,
    _composed,
)
_MOVING = Detour(
    "MindSpore's binding",
    "actual_seq_len keeps changing, and MindSpore would keep a compiled Custom operator for every value",
    lambda call, target: target.changes_every_step(call),
    _through_mindspore,
)
FORWARD = Routes(
    Aclnn(
        "aclnnNsaCompress",
        "tensor input, tensor weight, ints actual_seq_len, text layout, int compress_block_size, int compress_stride, "
        "int act_seq_len_type, out output",
    ),
    (*_DETOURS, _MOVING),
)
BACKWARD = Routes(
    Aclnn(
        "aclnnNsaCompressGrad",
        "tensor output_grad, tensor input, tensor weight, input_ints actual_seq_len, int compress_block_size, "
        "int compress_stride, int act_seq_len_type, text layout, out d_input, out d_weight",
    ),
    (*_DETOURS, _PAST_A_COUNTER, _AROUND_A_GAP, _MOVING),
)
