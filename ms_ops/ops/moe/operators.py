"""The eight MoE operators and their bprops, which are made of each other."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from mindspore import Tensor, ops

from ...backends.dispatch import bind
from ...core.declaration import FLOATS, Input, Kernel, Operator, Output
from ..add_n import local_add_n
from . import ascend
from .shapes import NUM_OUT_TOKENS, NUM_TOPK, PADDED_MODE, RESTORE_SHAPE, ROW_RANGE, check, rule


def _topk(indices: Tensor) -> int:
    return (indices.shape + (1,))[1]


def _permute_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    return permute_grad((gradients[0], outputs[1]), (_topk(tensors[1]), False)), None


def _permute_grad_backward(tensors: Any, settings: Any, d_tokens: Tensor, gradient: Tensor) -> tuple[Any, ...]:
    rows, sorted_indices = tensors
    window = (settings[0], (0, rows.shape[0]), False)
    return unpermute_with_ep_grad((gradient, sorted_indices, rows, None), window)[0], None


def _unpermute_backward(tensors: Any, settings: Any, unpermuted: Tensor, gradient: Tensor) -> tuple[Any, ...]:
    rows, sorted_indices, probs = tensors
    d_rows, d_probs = unpermute_grad((rows, gradient, sorted_indices, probs), settings)
    return d_rows, None, d_probs


def _combine_grad_backward(combine: Any, combine_grad: Any, rows: Tensor, probs: Any, gradients: Any) -> Any:
    """The gradients of rows, the upstream gradient and probs, for a gradient operator that is bilinear in them."""
    if probs is None:
        return None, combine(gradients, None), None
    for_rows, for_probs = gradients
    d_rows, d_probs = combine_grad(for_rows, for_probs)
    return d_rows, local_add_n((combine(for_rows, probs), combine(rows, for_probs)), ()), d_probs


def _unpermute_grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    rows, upstream, sorted_indices, probs = tensors

    def combine(values: Tensor, weights: Any) -> Any:
        return unpermute((values, sorted_indices, weights), settings)

    def combine_grad(values: Tensor, weights: Any) -> Any:
        return unpermute_grad((values, upstream, sorted_indices, weights), settings)

    d_rows, d_upstream, d_probs = _combine_grad_backward(combine, combine_grad, rows, probs, gradients)
    return d_rows, d_upstream, None, d_probs


def _first_rows_grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    upstream, sorted_indices, rows, probs = tensors
    reordered = (rows, upstream, sorted_indices, probs)
    d_rows, d_upstream, _, d_probs = _unpermute_grad_backward(reordered, settings, outputs, gradients)
    return d_upstream, None, d_rows, d_probs


def _permute_with_ep_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    _, indices, probs = tensors
    probs_grad = None if probs is None else gradients[2]
    d_tokens, d_probs = permute_with_ep_grad((gradients[0], outputs[1], probs_grad), (_topk(indices),) + settings)
    if probs is not None and (not ops.isconstant(probs.ndim) or probs.ndim == 1):
        d_probs = d_probs.reshape(probs.shape)
    return d_tokens, None, d_probs


def _permute_with_ep_grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    rows, sorted_indices, probs_grad = tensors
    if probs_grad is None:
        return unpermute_with_ep_grad((gradients, sorted_indices, rows, None), settings)[0], None, None
    # Sorting a permutation's values puts each slot in the row that it names.
    as_experts = sorted_indices.reshape(gradients[1].shape)
    d_rows, _, d_probs_grad = permute_with_ep((gradients[0], as_experts, gradients[1]), settings[1:])
    return d_rows, None, d_probs_grad


def _unpermute_with_ep_backward(tensors: Any, settings: Any, unpermuted: Tensor, gradient: Tensor) -> tuple[Any, ...]:
    rows, sorted_indices, probs = tensors
    d_rows, d_probs = unpermute_with_ep_grad((gradient, sorted_indices, rows, probs), settings)
    return d_rows, None, d_probs


def _unpermute_with_ep_grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    upstream, sorted_indices, rows, probs = tensors

    def combine(values: Tensor, weights: Any) -> Any:
        return unpermute_with_ep((values, sorted_indices, weights), settings)

    def combine_grad(values: Tensor, weights: Any) -> Any:
        return unpermute_with_ep_grad((upstream, sorted_indices, values, weights), settings)

    d_rows, d_upstream, d_probs = _combine_grad_backward(combine, combine_grad, rows, probs, gradients)
    return d_upstream, None, d_rows, d_probs


def _permute_on_window(tensors: Any, settings: Any, window: tuple[int, int]) -> Any:
    return permute_with_ep(tensors + (None,), (window, False))[:2]


def _permute_grad_on_window(tensors: Any, settings: Any, window: tuple[int, int]) -> Any:
    return permute_with_ep_grad(tensors + (None,), (settings[0], window, False))[0]


def _unpermute_on_window(tensors: Any, settings: Any, window: tuple[int, int]) -> Any:
    return unpermute_with_ep(tensors, (1 if tensors[2] is None else tensors[2].shape[1], window, False))


def _unpermute_grad_on_window(tensors: Any, settings: Any, window: tuple[int, int]) -> Any:
    rows, gradient, sorted_indices, probs = tensors
    topk = 1 if probs is None else probs.shape[1]
    return unpermute_with_ep_grad((gradient, sorted_indices, rows, probs), (topk, window, False))


_moe = partial(Operator, rule=rule, check=check)
_from_zero = partial(Kernel, settings={"first_row": 0}, checks_contents=True)
_windowed = partial(Kernel, settings={"first_row": "row_range"}, checks_contents=True)

_TOKENS = Input("tokens", FLOATS, (2,), saved_for=())
_INDICES = Input("indices", ("int32", "int64"), (1, 2), saved_for=(), grows_at_end=True)
_SORTED = Input("sorted_indices", ("int32",), (1,))
_PERMUTED = Input("permuted_tokens", FLOATS, (2,))
_PERMUTED_GRAD = Input("permuted_grad", FLOATS, (2,))
_PROBS = Input("probs", FLOATS, (2,), optional=True, precise=True)
_SORTED_PROBS = Input("probs", "tokens", (1, 2), optional=True, precise=True, saved_for=(), grows_at_end=True)
_SORTED_PROBS_GRAD = Input("permuted_probs_grad", "permuted_grad", (1,), optional=True, precise=True)
_SORT_OUTPUTS = (Output("permuted", like="tokens"), Output("sorted_indices", dtype="int32"))
_UNPERMUTED = Output("unpermuted", like="permuted_tokens")
_D_TOKENS = Output("d_tokens", like="permuted_grad")
_COMBINE_GRADS = (Output("d_permuted", like="permuted_tokens"), Output("d_probs", like="probs", needs="probs"))
_COMBINE_SLOTS = ("permuted_tokens", "sorted_indices", "probs", None), ("unpermuted", None)

PERMUTE = _moe(
    "moe_token_permute",
    inputs=(_TOKENS, _INDICES),
    settings=(NUM_OUT_TOKENS, PADDED_MODE),
    outputs=_SORT_OUTPUTS,
    kernel=_from_zero("moe_permute", ("tokens", "indices", None), ("permuted", "sorted_indices", None)),
    ascend=ascend.PERMUTE,
    backward=_permute_backward,
    on_window=_permute_on_window,
)
PERMUTE_GRAD = _moe(
    "moe_token_permute_grad",
    inputs=(_PERMUTED_GRAD, _SORTED),
    settings=(NUM_TOPK, PADDED_MODE),
    outputs=(_D_TOKENS,),
    kernel=_from_zero("moe_combine", ("permuted_grad", "sorted_indices", None, None), ("d_tokens", None)),
    ascend=ascend.PERMUTE_GRAD,
    backward=_permute_grad_backward,
    on_window=_permute_grad_on_window,
)
UNPERMUTE = _moe(
    "moe_token_unpermute",
    inputs=(_PERMUTED, _SORTED, _PROBS),
    settings=(PADDED_MODE, RESTORE_SHAPE),
    outputs=(_UNPERMUTED,),
    kernel=_from_zero("moe_combine", *_COMBINE_SLOTS),
    ascend=ascend.UNPERMUTE,
    backward=_unpermute_backward,
    on_window=_unpermute_on_window,
)
UNPERMUTE_GRAD = _moe(
    "moe_token_unpermute_grad",
    inputs=(_PERMUTED, Input("unpermuted_grad", "permuted_tokens", (2,)), _SORTED, _PROBS),
    settings=(PADDED_MODE, RESTORE_SHAPE),
    outputs=_COMBINE_GRADS,
    kernel=_from_zero("moe_combine_grad", ("unpermuted_grad", "sorted_indices", "permuted_tokens", "probs")),
    ascend=ascend.UNPERMUTE_GRAD,
    backward=_unpermute_grad_backward,
    on_window=_unpermute_grad_on_window,
)
PERMUTE_WITH_EP = _moe(
    "moe_token_permute_with_ep",
    inputs=(_TOKENS, _INDICES, _SORTED_PROBS),
    settings=(ROW_RANGE, PADDED_MODE),
    outputs=(*_SORT_OUTPUTS, Output("permuted_probs", like="tokens", needs="probs")),
    kernel=_windowed("moe_permute"),
    ascend=ascend.PERMUTE_WITH_EP,
    backward=_permute_with_ep_backward,
)
PERMUTE_WITH_EP_GRAD = _moe(
    "moe_token_permute_with_ep_grad",
    inputs=(_PERMUTED_GRAD, _SORTED, _SORTED_PROBS_GRAD),
    settings=(NUM_TOPK, ROW_RANGE, PADDED_MODE),
    outputs=(_D_TOKENS, Output("d_probs", like="permuted_grad", needs="permuted_probs_grad")),
    kernel=_windowed("moe_combine", ("permuted_grad", "sorted_indices", None, "permuted_probs_grad")),
    ascend=ascend.PERMUTE_WITH_EP_GRAD,
    backward=_permute_with_ep_grad_backward,
)
UNPERMUTE_WITH_EP = _moe(
    "moe_token_unpermute_with_ep",
    inputs=(_PERMUTED, _SORTED, _PROBS),
    settings=(NUM_TOPK, ROW_RANGE, PADDED_MODE),
    outputs=(_UNPERMUTED,),
    kernel=_windowed("moe_combine", *_COMBINE_SLOTS),
    ascend=ascend.UNPERMUTE_WITH_EP,
    backward=_unpermute_with_ep_backward,
)
UNPERMUTE_WITH_EP_GRAD = _moe(
    "moe_token_unpermute_with_ep_grad",
    inputs=(Input("unpermuted_grad", FLOATS, (2,)), _SORTED, Input("permuted_tokens", "unpermuted_grad", (2,)), _PROBS),
    settings=(NUM_TOPK, ROW_RANGE, PADDED_MODE),
    outputs=_COMBINE_GRADS,
    kernel=_windowed("moe_combine_grad"),
    ascend=ascend.UNPERMUTE_WITH_EP_GRAD,
    backward=_unpermute_with_ep_grad_backward,
)
# For Ascend, where only the EP form's kernel skips dropped rows. Its window is all the rows that it is given.
replace(
    UNPERMUTE_WITH_EP_GRAD,
    name="moe_token_unpermute_first_rows_grad",
    public_name=UNPERMUTE_GRAD.name,
    settings=UNPERMUTE_GRAD.settings,
    kernel=_from_zero("moe_combine_grad"),
    ascend=ascend.UNPERMUTE_FIRST_ROWS_GRAD,
    backward=_first_rows_grad_backward,
)

permute, permute_grad, unpermute, unpermute_grad = map(bind, (PERMUTE, PERMUTE_GRAD, UNPERMUTE, UNPERMUTE_GRAD))
permute_with_ep, permute_with_ep_grad = map(bind, (PERMUTE_WITH_EP, PERMUTE_WITH_EP_GRAD))
unpermute_with_ep, unpermute_with_ep_grad = map(bind, (UNPERMUTE_WITH_EP, UNPERMUTE_WITH_EP_GRAD))
