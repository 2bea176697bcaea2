"""RoPE's routes on Ascend. The detours serve the forward operator and all three gradient operators."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import mindspore as ms
from mindspore import Tensor, mint, ops

from ...backends.ascend.dynamic import element_count, shaped_like
from ...backends.dispatch import Launch, bind
from ...backends.tuples import as_tuple, bare_if_single, pairwise
from ...core.call import Call
from ...core.routes import Aclnn, Detour, Routes, Target
from .layouts import Request, accepted, merged

_TABLES = ("cos", "sin", "dcos", "dsin")


def _head_may_be_too_long(call: Call, target: Target) -> bool:
    return call.sizes.get("head", target.chip.rope_max_head + 1) > target.chip.rope_max_head


def _refused(call: Call, target: Target, **shapes: Any) -> bool:
    limits = target.chip.rope_layouts
    return limits is not None and not accepted(replace(Request.of(call), **shapes), limits)


def _has_unknown_table_size(call: Call, target: Target) -> bool:
    return target.chip.rope_layouts is not None and None in call.shape("cos")[:-1]


def _needs_composing(call: Call, target: Target) -> bool:
    if _head_may_be_too_long(call, target):
        return True
    # Summing the gradient of an expanded table would round it twice.
    return "dcos" in call.outputs and (_refused(call, target) or _has_unknown_table_size(call, target))


def _mode_is_missing(call: Call, target: Target) -> bool:
    mode = call.settings["mode"]
    return mode not in target.chip.rope_modes or (mode > 1 and _head_may_be_too_long(call, target))


def _fits_when_merged(call: Call, target: Target) -> bool:
    if _head_may_be_too_long(call, target) or not _refused(call, target):
        return False
    shapes = merged(Request.of(call))
    return shapes is not None and not _refused(call, target, x=shapes[0], table=shapes[1])


def _swapped(tensor: Tensor, groups: tuple[int, int, int] | None) -> Tensor:
    """Views the head as `groups`, where -1 is the rest of it, and swaps the first two."""
    if groups is None:
        return tensor
    rest = tensor.shape[-1] // -(groups[0] * groups[1] * groups[2])
    sizes = (rest if groups[0] < 0 else groups[0], rest if groups[1] < 0 else groups[1], rest if groups[2] < 0 else 1)
    grouped = tensor.reshape((element_count(tensor.shape[:-1]),) + sizes)
    return ops.transpose(grouped, (0, 2, 1, 3)).reshape(tensor.shape)


def _reshape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return tensor.reshape(shape)


def _cast_like(tensor: Tensor, other: Tensor) -> Tensor:
    return tensor.astype(other.dtype)


def _reordered(call: Call) -> Launch:
    operator, quarter = bind(call.operator), call.settings["mode"] == 2
    # Mode 2 is mode 0 with the middle quarters swapped. Mode 3 is mode 0 with x's even channels moved to the front.
    inputs = tuple((2, 2, -1) if quarter else (-1, 2, 1) if name == "x" else None for name in call.inputs)
    outputs = tuple((2, 2, -1) if quarter else (2, -1, 1) if name == "dx" else None for name in call.outputs)

    def run(tensors: Any, settings: Any) -> Any:
        results = as_tuple(operator(pairwise(_swapped, tensors, inputs), (0,)))
        return bare_if_single(pairwise(_swapped, results, outputs))

    return run


def _reshaped(call: Call) -> Launch:
    operator, shapes = bind(call.operator), merged(Request.of(call))
    assert shapes is not None
    inputs = tuple((*shapes[name in _TABLES], call.sizes["head"]) for name in call.inputs)
    outputs = tuple(spec.shape for spec in call.outputs.values())

    def run(tensors: Any, settings: Any) -> Any:
        results = as_tuple(operator(pairwise(_reshape, tensors, inputs), settings))
        return bare_if_single(pairwise(_reshape, results, outputs))

    return run


def _expanded(call: Call) -> Launch:
    operator, head = bind(call.operator, direct=True), call.sizes["head"]

    def run(tensors: Any, settings: Any) -> Any:
        x, cos, sin = tensors
        rows = (element_count(x.shape[:-1]), 1, head)
        cos, sin = ops.broadcast_to(cos, x.shape).reshape(rows), ops.broadcast_to(sin, x.shape).reshape(rows)
        return shaped_like(operator((x.reshape(rows), cos, sin), settings), x)

    return run


def _tables_fitted(call: Call) -> Launch:
    operator, unknown = bind(call.operator, direct=True), tuple(size is None for size in call.shape("cos"))

    def run(tensors: Any, settings: Any) -> Any:
        x, cos, sin = tensors
        shape: tuple[int, ...] = ()
        for axis in range(len(unknown)):
            shape = shape + ((x if unknown[axis] else cos).shape[axis],)
        return operator((x, ops.broadcast_to(cos, shape), ops.broadcast_to(sin, shape)), settings)

    return run


def _turned(tensor: Tensor, mode: int) -> Tensor:
    """(a, b) -> (-b, a) for every pair."""
    half = tensor.shape[-1] // 2
    rows = element_count(tensor.shape[:-1])
    paired = tensor.reshape((rows, 2, half) if mode == 0 else (rows * half, 2, 1))
    return mint.cat((mint.neg(paired[:, 1:]), paired[:, :1]), 1).reshape(tensor.shape)


def _summed_like(products: Tensor, table: Tensor) -> Tensor:
    """Splits each axis into (copies, table size) and sums the copies, which needs no size at compile time."""
    full, kept = (1,) + products.shape, (1,) + table.shape
    split: tuple[int, ...] = ()
    for axis in (-4, -3, -2):  # a table size is 1 or the full one
        split = split + (full[axis] - kept[axis] + 1, kept[axis])
    return mint.sum(products.reshape(split + (full[-1],)), (0, 2, 4)).reshape(table.shape)


def _composed(call: Call) -> Launch:
    forward, input_grad, table_grads = (name in call.outputs for name in ("y", "dx", "dcos"))

    def run(tensors: Any, settings: Any) -> Any:
        lead, cos, sin = tensors[0].astype(ms.float32), tensors[1].astype(ms.float32), tensors[2].astype(ms.float32)
        mode = settings[0]
        results: tuple[Tensor, ...] = ()
        if forward:
            results = (mint.add(lead * cos, _turned(lead, mode) * sin),)
        if input_grad:
            results = (mint.sub(lead * cos, _turned(lead * sin, mode)),)
        if table_grads:
            x = tensors[3].astype(ms.float32)
            results = results + (_summed_like(lead * x, cos), _summed_like(lead * _turned(x, mode), sin))
        return bare_if_single(pairwise(_cast_like, results, tensors))

    return run


_DETOURS = (
    Detour(
        "channels reordered",
        "modes 2 and 3 are built from mode 0, because A2 and A3 would silently compute mode 0",
        _mode_is_missing,
        _reordered,
    ),
    Detour("axes merged", "the kernel takes this broadcast only with fewer axes", _fits_when_merged, _reshaped),
    Detour(
        "composed",
        "the head is too long or of unknown size, or the kernel has no table gradients for this broadcast",
        _needs_composing,
        _composed,
    ),
    Detour("tables expanded", "the kernel refuses this broadcast or these sizes, or might", _refused, _expanded),
    Detour(
        "tables fitted",
        "a table axis of unknown size might be a broadcast that the kernel refuses",
        _has_unknown_table_size,
        _tables_fitted,
    ),
)
FORWARD = Routes(Aclnn("aclnnRotaryPositionEmbedding", "tensor x, tensor cos, tensor sin, int mode, out y"), _DETOURS)
BACKWARD = Routes(
    Aclnn(
        "aclnnRotaryPositionEmbeddingGrad",
        "tensor dy, tensor cos, tensor sin, tensor x, int mode, out dx, out dcos, out dsin",
    ),
    _DETOURS,
)
