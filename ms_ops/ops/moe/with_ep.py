"""The forms for expert parallelism, which work on a window of the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mindspore import Tensor, float32

from ... import library
from ...library import FLOATS, Input, Output
from ..shapes import reshape, shaped_like
from . import formulas, operators
from .operators import (
    INDICES,
    MATRIX,
    PROBS,
    SORT_OUTPUTS,
    SORTED,
    TOKENS,
    UNPERMUTE_GRADIENTS,
    unpermute,
    unpermute_grad,
)
from .shapes import check, rule, settings

UNPERMUTE_GRAD_INPUTS = {
    "unpermuted_grad": MATRIX,
    "sorted_indices": SORTED,
    "permuted_tokens": Input(like="unpermuted_grad", ranks=[2]),
    "probs": PROBS,
}


@library.operator(
    "ms_ops::moe_token_permute_with_ep",
    rule,
    inputs={
        "tokens": TOKENS,
        "indices": INDICES,
        "probs": Input(dtypes=FLOATS, ranks=[1, 2], precise=True, saved_for=[], pads_at="end"),
    },
    outputs=SORT_OUTPUTS | {"permuted_probs": Output(like="probs", needs="probs")},
    settings=settings("row_range"),
    check=check,
)
def moe_token_permute_with_ep(
    tokens: Tensor, indices: Tensor, probs: Tensor | None = None, *, row_range: Sequence[int], padded_mode: bool = False
) -> tuple[Tensor, Tensor, Tensor | None]:
    """`moe_token_permute` for one expert-parallel rank: only the rows in `row_range` are produced.

    Args:
        tokens: Shape (T, H), in float32, float16, bfloat16, int8 or uint8.
        indices: The expert ids, none negative, in int32 or int64. Shape (T, K), or (T,) for K = 1.
        probs: The shape of `indices`, in any of the three float dtypes. It is sorted too, and scales nothing.
        row_range: `(start, end)`, a half-open window of sorted rows, not of expert ids. It may be empty.
        padded_mode: Must be False.

    Returns:
        `(permuted, sorted_indices, permuted_probs)`, with shapes (end - start, H), (T * K,) and (end - start,).
        `sorted_indices` numbers the rows of all ranks. `permuted_probs` is None without `probs`.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape does not fit, `padded_mode` is True, or not 0 <= start <= end <= T * K.
        RuntimeError: On CPU, if an expert id is negative.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> tokens, experts = ms.Tensor([[1], [2], [3]], ms.float32), ms.Tensor([[1, 2], [3, 1], [2, 3]], ms.int32)
        >>> ms_ops.moe_token_permute_with_ep(tokens, experts, row_range=(2, 4))[0].asnumpy().tolist()
        [[1.0], [3.0]]
    """
    slots, sorted_indices = formulas.sort(indices)
    rows, row_probs = formulas.window_of_rows(tokens, indices, probs, slots, row_range)
    return rows, sorted_indices, row_probs


@library.operator(
    "ms_ops::moe_token_permute_with_ep_grad",
    rule,
    inputs={
        "permuted_grad": MATRIX,
        "sorted_indices": SORTED,
        "permuted_probs_grad": Input(dtypes=FLOATS, ranks=[1], precise=True),
    },
    outputs={"d_tokens": Output(), "d_probs": Output(like="permuted_probs_grad", needs="permuted_probs_grad")},
    settings=settings("num_topk", "row_range"),
    check=check,
)
def moe_token_permute_with_ep_grad(
    permuted_grad: Tensor,
    sorted_indices: Tensor,
    permuted_probs_grad: Tensor | None = None,
    *,
    num_topk: int,
    row_range: Sequence[int],
    padded_mode: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `moe_token_permute_with_ep`: this window's share of them.

    Args:
        permuted_grad: Shape (end - start, H).
        sorted_indices: As the forward call returned it.
        permuted_probs_grad: Shape (end - start,), in any of the three float dtypes.
        num_topk: K.
        row_range: As in the forward call.
        padded_mode: Must be False.

    Returns:
        `(d_tokens, d_probs)`, with shapes (T, H) and (T, K). `d_probs` is None without `permuted_probs_grad`.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape, `num_topk` or `row_range` does not fit, or `padded_mode` is True.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> rows, sorted_indices = ms.Tensor([[4], [8]], ms.float32), ms.Tensor([0, 2, 3, 1], ms.int32)
        >>> d_tokens, _ = ms_ops.moe_token_permute_with_ep_grad(rows, sorted_indices, num_topk=2, row_range=(2, 4))
        >>> d_tokens.asnumpy().tolist()
        [[4.0], [8.0]]
    """
    moved = formulas.from_row_zero(sorted_indices, row_range)
    ones = formulas.weights(None, moved, num_topk, permuted_grad)
    d_tokens = unpermute(permuted_grad, moved, ones)
    if permuted_probs_grad is None:
        return d_tokens, None
    return d_tokens, shaped_like(unpermute(permuted_probs_grad.reshape((permuted_grad.shape[0], 1)), moved), ones)


@library.operator(
    "ms_ops::moe_token_unpermute_with_ep",
    rule,
    inputs={"permuted_tokens": MATRIX, "sorted_indices": SORTED, "probs": PROBS},
    outputs={"unpermuted": Output()},
    settings=settings("num_topk", "row_range"),
    check=check,
    zero_when_empty=True,
)
def moe_token_unpermute_with_ep(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    *,
    num_topk: int,
    row_range: Sequence[int],
    padded_mode: bool = False,
) -> Tensor:
    """`moe_token_unpermute` for one expert-parallel rank. Summed over all ranks' windows, it gives the whole result.

    Args:
        permuted_tokens: The rows of the window, with shape (end - start, H), in float32, float16 or bfloat16.
        sorted_indices: As `moe_token_permute_with_ep` returned it.
        probs: Shape (T, K), in token order and any of the three float dtypes. Without it the weights are 1.
        num_topk: K. A token's rows are summed even without `probs`.
        row_range: `(start, end)`, the half-open window of sorted rows. It may be empty.
        padded_mode: Must be False.

    Returns:
        Shape (T, H). A token with no row in the window gets zeros.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape, `num_topk` or `row_range` does not fit, or `padded_mode` is True.
        RuntimeError: On CPU, if `sorted_indices` is not a permutation.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> rows, sorted_indices = ms.Tensor([[4]], ms.float32), ms.Tensor([0, 2, 3, 1], ms.int32)
        >>> ms_ops.moe_token_unpermute_with_ep(rows, sorted_indices, num_topk=2, row_range=(2, 3)).asnumpy().tolist()
        [[4.0], [0.0]]
    """
    moved = formulas.from_row_zero(sorted_indices, row_range)
    return unpermute(permuted_tokens, moved, formulas.weights(probs, moved, num_topk, permuted_tokens))


@library.operator(
    "ms_ops::moe_token_unpermute_with_ep_grad",
    rule,
    inputs=UNPERMUTE_GRAD_INPUTS,
    outputs=UNPERMUTE_GRADIENTS,
    settings=settings("num_topk", "row_range"),
    check=check,
    zero_when_empty=True,
)
def moe_token_unpermute_with_ep_grad(
    unpermuted_grad: Tensor,
    sorted_indices: Tensor,
    permuted_tokens: Tensor,
    probs: Tensor | None = None,
    *,
    num_topk: int,
    row_range: Sequence[int],
    padded_mode: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `moe_token_unpermute_with_ep`.

    Args:
        unpermuted_grad: The gradient of the output.
        sorted_indices: As in the forward call.
        permuted_tokens: As in the forward call.
        probs: As in the forward call.
        num_topk: As in the forward call.
        row_range: As in the forward call.
        padded_mode: Must be False.

    Returns:
        `(d_permuted, d_probs)`. `d_probs` is 0 outside the window, and None without `probs`.

    Raises:
        TypeError: As the forward call does.
        ValueError: As the forward call does, or if `unpermuted_grad` is not shaped like its output.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> rows, sorted_indices = ms.Tensor([[3]], ms.float32), ms.Tensor([1, 0], ms.int32)
        >>> gradient, probs = ms.Tensor([[2]], ms.float32), ms.Tensor([[0.25, 0.75]], ms.float32)
        >>> d_rows, d_probs = ms_ops.moe_token_unpermute_with_ep_grad(
        ...     gradient, sorted_indices, rows, probs, num_topk=2, row_range=(1, 2))
        >>> d_rows.asnumpy().tolist(), d_probs.asnumpy().tolist()
        ([[0.5]], [[6.0, 0.0]])
    """
    weights = formulas.weights(probs, sorted_indices, num_topk, permuted_tokens)
    d_rows, d_probs = unpermute_grad(
        permuted_tokens, unpermuted_grad, formulas.from_row_zero(sorted_indices, row_range), weights
    )
    return d_rows, None if probs is None else d_probs


# Untyped, because a backward function must pass their keyword-only arguments by position.
permute_with_ep: Callable[..., tuple[Tensor, Tensor, Tensor | None]] = moe_token_permute_with_ep.local()
permute_with_ep_grad: Callable[..., tuple[Tensor, Tensor | None]] = moe_token_permute_with_ep_grad.local()
unpermute_with_ep: Callable[..., Tensor] = moe_token_unpermute_with_ep.local()
unpermute_with_ep_grad: Callable[..., tuple[Tensor, Tensor | None]] = moe_token_unpermute_with_ep_grad.local()


def probs_by_slot(row_probs: Tensor, sorted_indices: Tensor, num_topk: int, row_range: Sequence[int]) -> Tensor:
    """The gradient of the probs alone, with shape (T, K). In float32, because a CPU graph cannot reshape bfloat16."""
    column = reshape(row_probs.astype(float32), (row_probs.shape[0], 1))
    by_slot = permute_with_ep_grad(column, sorted_indices, None, 1, row_range)[0]
    return reshape(by_slot, (sorted_indices.shape[0] // num_topk, num_topk)).astype(row_probs.dtype)


_WINDOW, _BY_SHAPES = {"first_row": "row_range"}, ["num_topk", "padded_mode"]
moe_token_permute_with_ep.cpu_kernel(None, "moe_permute", names=_WINDOW, omits=["padded_mode"], checks_contents=True)
moe_token_permute_with_ep_grad.cpu_kernel(
    None,
    "moe_combine",
    names=_WINDOW
    | {"rows": "permuted_grad", "row_probs": "permuted_probs_grad", "combined": "d_tokens", "slot_probs": "d_probs"},
    omits=_BY_SHAPES,
    checks_contents=True,
)
moe_token_unpermute_with_ep.cpu_kernel(
    None,
    "moe_combine",
    names=_WINDOW | {"rows": "permuted_tokens", "combined": "unpermuted"},
    omits=_BY_SHAPES,
    checks_contents=True,
)
moe_token_unpermute_with_ep_grad.cpu_kernel(
    None, "moe_combine_grad", names=_WINDOW, omits=_BY_SHAPES, checks_contents=True
)


# Where the rows of a plain operator are split over ranks, each runs the form with a window.


@operators.moe_token_permute.on_window
def _permute_on_window(tokens: Tensor, indices: Tensor, window: tuple[int, int]) -> tuple[Tensor, Tensor]:
    return permute_with_ep(tokens, indices, None, window)[:2]


@operators.moe_token_permute_grad.on_window
def _permute_grad_on_window(
    permuted_grad: Tensor, sorted_indices: Tensor, num_topk: int, window: tuple[int, int]
) -> Tensor:
    return permute_with_ep_grad(permuted_grad, sorted_indices, None, num_topk, window)[0]


@operators.moe_token_unpermute.on_window
def _unpermute_on_window(
    permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None, window: tuple[int, int]
) -> Tensor:
    topk = 1 if probs is None else probs.shape[1]
    return unpermute_with_ep(permuted_tokens, sorted_indices, probs, topk, window)


@operators.moe_token_unpermute_grad.on_window
def _unpermute_grad_on_window(
    permuted_tokens: Tensor,
    unpermuted_grad: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
    window: tuple[int, int],
) -> tuple[Tensor, Tensor | None]:
    topk = 1 if probs is None else probs.shape[1]
    return unpermute_with_ep_grad(unpermuted_grad, sorted_indices, permuted_tokens, probs, topk, window)
