"""The MoE operators' routes on Ascend."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import mindspore as ms
from mindspore import Tensor, mint, ops

from ...backends.ascend.dynamic import element_count, shaped_like, zeros
from ...backends.ascend.target import this_target
from ...backends.dispatch import Launch, bind
from ...backends.private_api import index_add
from ...core.call import Call
from ...core.declaration import OPERATORS
from ...core.routes import Aclnn, AllRowsOf, Detour, Routes, Target
from ...core.settings import UNKNOWN

_PLAIN = (False, None)  # padded_mode and restore_shape


def _operator(name: str) -> Launch:
    return bind(OPERATORS[f"moe_token_{name}"])


def _topk_may_exceed(call: Call, limit: float) -> bool:
    return call.sizes.get("top-k", math.inf) > limit


def _topk_too_large(call: Call, target: Target) -> bool:
    return _topk_may_exceed(call, target.chip.max_topk)


def _has_variable(call: Call) -> bool:
    return any(value is UNKNOWN for value in call.settings.values())


def _beyond_the_kernel(call: Call, target: Target) -> bool:
    """For permute's gradient and the WithEp operators."""
    return (
        _has_variable(call)
        or target.lacks_function(call)
        or _topk_may_exceed(call, target.chip.max_topk_elsewhere)
        or ("row_range" in call.settings and call.sizes.get("slots", 0) > target.chip.max_sorted_slots)
    )


def _window_keeps_moving(call: Call, target: Target) -> bool:
    return call.settings["row_range"][0] > 0 and target.changes_every_step(call)


def _permute_needs_gather(call: Call, target: Target) -> bool:
    if _has_variable(call) or call.sizes.get("rows") == 0 or call.sizes.get("slots", 0) > target.chip.max_sorted_slots:
        return True
    if "row_range" in call.settings:
        return _beyond_the_kernel(call, target) or _window_keeps_moving(call, target)
    return _topk_too_large(call, target) or ("rows" not in call.sizes and (call.settings["num_out_tokens"] or 0) < 0)


def _may_drop_rows(call: Call, target: Target) -> bool:
    return call.sizes.get("rows", 0) < call.sizes.get("slots", math.inf)


def _inverse(permutation: Tensor) -> Tensor:
    positions = mint.arange(permutation.shape[0], dtype=ms.int32)
    return index_add(mint.zeros_like(positions), 0, permutation, positions)  # A scatter would refuse an empty tensor.


def _between(vector: Tensor, start: int, end: int) -> Tensor:
    """A backward graph cannot hold `vector[start:end]` with variables, and `ops.slice` refuses an empty tensor."""
    return ops.strided_slice(vector, (start,), (end,), (1,))


def _gathered(call: Call) -> Launch:
    slots, windowed = call.sizes.get("slots"), "row_range" in call.settings
    if slots == 0:
        return zeros(call)
    permute, fused_sort = _operator("permute"), slots is not None and slots <= this_target().chip.max_sorted_slots

    def run(tensors: Any, settings: Any) -> Any:
        tokens, indices = tensors[0], tensors[1]
        experts = indices.reshape((element_count(indices.shape),))
        if fused_sort:
            sorted_indices = permute((mint.zeros((slots, 1), dtype=tokens.dtype), experts), (None, False))[1]
            order = _inverse(sorted_indices)
        else:
            order = mint.sort(experts, stable=True)[1].astype(ms.int32)
            sorted_indices = _inverse(order)
        if windowed:
            order = _between(order, settings[0][0], settings[0][1])
        elif settings[0] is not None:
            order = order[: experts.shape[0] if settings[0] == 0 else settings[0]]
        rows = mint.index_select(tokens, 0, mint.div(order, (indices.shape + (1,))[1], rounding_mode="floor"))
        if not windowed:
            return rows, sorted_indices
        probs = None if tensors[2] is None else mint.index_select(tensors[2].reshape(experts.shape), 0, order)
        return rows, sorted_indices, probs

    return run


def _from_row_zero(sorted_indices: Tensor, start: int) -> Tensor:
    """Renumbers the rows so that the window comes first. The rest then count as dropped."""
    return mint.remainder(mint.sub(sorted_indices, start), sorted_indices.shape[0])


def _window_moved(call: Call) -> Launch:
    operator = bind(call.operator)

    def run(tensors: Any, settings: Any) -> Any:
        topk, (start, end), padded_mode = settings
        moved = (tensors[0], _from_row_zero(tensors[1], start)) + tensors[2:]
        return operator(moved, (topk, (0, end - start), padded_mode))

    return run


def _weights(probs: Tensor | None, sorted_indices: Tensor, topk: int, like: Tensor) -> Tensor:
    return mint.ones((sorted_indices.shape[0] // topk, topk), dtype=like.dtype) if probs is None else probs


def _as_unpermute(call: Call) -> Launch:
    """Permute's gradients and UnpermuteWithEp are all a weighted sum of each token's rows."""
    unpermute, windowed = _operator("unpermute"), "row_range" in call.settings
    weighted, returns_probs = "probs" in call.inputs, len(call.operator.outputs) == 2

    def run(tensors: Any, settings: Any) -> Any:
        rows, sorted_indices = tensors[0], _from_row_zero(tensors[1], settings[1][0]) if windowed else tensors[1]
        weights = _weights(tensors[2] if weighted else None, sorted_indices, settings[0], rows)
        summed = unpermute((rows, sorted_indices, weights), _PLAIN)
        if not returns_probs:
            return summed
        if tensors[2] is None:
            return summed, None
        column = tensors[2].reshape((rows.shape[0], 1))
        return summed, shaped_like(unpermute((column, sorted_indices, None), _PLAIN), weights)

    return run


def _as_unpermute_grad(call: Call) -> Launch:
    unpermute_grad = _operator("unpermute_grad")

    def run(tensors: Any, settings: Any) -> Any:
        gradient, sorted_indices, rows, probs = tensors
        weights = _weights(probs, sorted_indices, settings[0], rows)
        return unpermute_grad((rows, gradient, _from_row_zero(sorted_indices, settings[1][0]), weights), _PLAIN)

    return run


def _slot_of_each_row(sorted_indices: Tensor, rows: Tensor) -> Tensor:
    return _between(_inverse(sorted_indices), 0, rows.shape[0])


def _weight_of_each_row(probs: Tensor, slots: Tensor) -> Tensor:
    every_slot = probs.astype(ms.float32).reshape((element_count(probs.shape), 1))
    return mint.index_select(every_slot, 0, slots)


def _summed_outside(tensors: Any, settings: Any) -> Tensor:
    """This and the next take memory in proportion to the rows, which may be far fewer than the slots."""
    rows, sorted_indices, probs = tensors
    slots = _slot_of_each_row(sorted_indices, rows)
    weighted = rows.astype(ms.float32) * _weight_of_each_row(probs, slots)
    total = mint.zeros((probs.shape[0], rows.shape[1]), dtype=ms.float32)
    return index_add(total, 0, mint.div(slots, probs.shape[1], rounding_mode="floor"), weighted).astype(rows.dtype)


def _gathered_by_row(tensors: Any, settings: Any) -> Any:
    rows, gradient, sorted_indices, probs = tensors
    slots = _slot_of_each_row(sorted_indices, rows)
    if probs is None:
        return mint.index_select(gradient, 0, slots), None
    upstream = mint.index_select(gradient, 0, mint.div(slots, probs.shape[1], rounding_mode="floor")).astype(ms.float32)
    d_rows, dots = upstream * _weight_of_each_row(probs, slots), mint.sum(upstream * rows.astype(ms.float32), 1)
    d_probs = index_add(mint.zeros(sorted_indices.shape, dtype=ms.float32), 0, slots, dots)
    return d_rows.astype(rows.dtype), d_probs.astype(probs.dtype).reshape(probs.shape)


def _needs_gathering_by_row(call: Call, target: Target) -> bool:
    if _topk_too_large(call, target):
        return True
    return _may_drop_rows(call, target) and (
        target.lacks_function(replace(call, operator=OPERATORS["moe_token_unpermute_first_rows_grad"]))
        or call.sizes.get("slots", 0) > target.chip.max_sorted_slots
    )


def _as_first_rows(call: Call) -> Launch:
    first_rows_grad = _operator("unpermute_first_rows_grad")

    def run(tensors: Any, settings: Any) -> Any:
        rows, gradient, sorted_indices, probs = tensors
        return first_rows_grad((gradient, sorted_indices, rows, probs), settings)

    return run


def _rows_kept(call: Call) -> dict[str, int]:
    """950 refuses a negative count, so CANN is given the number of rows that it comes to."""
    limit = call.settings.get("num_out_tokens")
    return {"num_out_tokens": 0 if limit is None else call.sizes.get("rows", limit)}


def _no_restore_shape(call: Call) -> dict[str, None]:
    return {"restore_shape": None}


_BEYOND = "top-k or the slot count is too large or unknown, a setting is a variable, or the chip lacks the kernel"
_MOVING = "row_range keeps changing, and MindSpore would keep a compiled operator for every value"
_TOPK = "top-k is above the kernel's limit, or unknown"
_GATHER = Detour("sort and gather", f"no row is kept, {_BEYOND}, or {_MOVING}", _permute_needs_gather, _gathered)
_AS_UNPERMUTE = Detour("as unpermute", _BEYOND, _beyond_the_kernel, _as_unpermute)
_MOVE_WINDOW = Detour("window moved to row 0", _MOVING, _window_keeps_moving, _window_moved)

PERMUTE = Routes(
    Aclnn(
        "aclnnMoeTokenPermute",
        "tensor tokens, tensor indices, int num_out_tokens, bool padded_mode, out permuted, out sorted_indices",
        _rows_kept,
    ),
    (_GATHER,),
    when_empty=_gathered,
)
PERMUTE_GRAD = Routes(
    Aclnn(
        "aclnnMoeTokenPermuteGrad",
        "tensor permuted_grad, tensor sorted_indices, int num_topk, bool padded_mode, out d_tokens",
    ),
    (_AS_UNPERMUTE,),
)
UNPERMUTE = Routes(
    Aclnn(
        "aclnnMoeTokenUnpermute",
        "tensor permuted_tokens, tensor sorted_indices, tensor probs, bool padded_mode, ints restore_shape, "
        "out unpermuted",
    ),
    (Detour("summed outside", _TOPK, _topk_too_large, lambda call: _summed_outside),),
)
UNPERMUTE_GRAD = Routes(
    Aclnn(
        "aclnnMoeTokenUnpermuteGrad",
        "tensor permuted_tokens, tensor unpermuted_grad, tensor sorted_indices, tensor probs, bool padded_mode, "
        "ints restore_shape, out d_permuted, out d_probs",
    ),
    (
        Detour(
            "gathered by row",
            f"{_TOPK}, or rows may be dropped and the chip lacks the kernel of the EP form",
            _needs_gathering_by_row,
            lambda call: _gathered_by_row,
        ),
        Detour("as its EP form", "with dropped rows the kernel would go out of bounds", _may_drop_rows, _as_first_rows),
    ),
)
PERMUTE_WITH_EP = Routes(
    Aclnn(
        "aclnnMoeTokenPermuteWithEp",
        "tensor tokens, tensor indices, tensor probs, ints row_range, int num_out_tokens, bool padded_mode, "
        "out permuted, out sorted_indices, out permuted_probs",
        _rows_kept,
    ),
    (_GATHER,),
    when_empty=_gathered,
)
PERMUTE_WITH_EP_GRAD = Routes(
    Aclnn(
        "aclnnMoeTokenPermuteWithEpGrad",
        "tensor permuted_grad, tensor sorted_indices, tensor permuted_probs_grad, int num_topk, ints row_range, "
        "bool padded_mode, out d_tokens, out d_probs",
    ),
    (_AS_UNPERMUTE, _MOVE_WINDOW),
    when_empty=_as_unpermute,  # the probs have a gradient even if the rows have no width
)
UNPERMUTE_WITH_EP = Routes(
    Aclnn(
        "aclnnMoeTokenUnpermuteWithEp",
        "tensor permuted_tokens, tensor sorted_indices, tensor probs, int num_topk, ints row_range, bool padded_mode, "
        "ints restore_shape, out unpermuted",
        _no_restore_shape,
    ),
    (_AS_UNPERMUTE, _MOVE_WINDOW),
)
_UNPERMUTE_WITH_EP_GRAD = Aclnn(
    "aclnnMoeTokenUnpermuteWithEpGrad",
    "tensor unpermuted_grad, tensor sorted_indices, tensor permuted_tokens, tensor probs, bool padded_mode, "
    "ints restore_shape, ints row_range, int num_topk, out d_permuted, out d_probs",
    _no_restore_shape,
)
UNPERMUTE_WITH_EP_GRAD = Routes(
    _UNPERMUTE_WITH_EP_GRAD,
    (Detour("as unpermute's gradient", _BEYOND, _beyond_the_kernel, _as_unpermute_grad), _MOVE_WINDOW),
)
UNPERMUTE_FIRST_ROWS_GRAD = Routes(
    replace(
        _UNPERMUTE_WITH_EP_GRAD,
        values=lambda call: {"row_range": AllRowsOf("permuted_tokens"), "num_topk": call.sizes["top-k"]},
    )
)
