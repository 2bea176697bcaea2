"""The public MoE functions."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import Tensor

from ...backends.private_capture import indivisible
from ...parallel.graph import distributed
from . import operators

_permute = distributed(operators.PERMUTE)
_permute_grad = distributed(operators.PERMUTE_GRAD)
_unpermute = distributed(operators.UNPERMUTE)
_unpermute_grad = distributed(operators.UNPERMUTE_GRAD)
_permute_with_ep = distributed(operators.PERMUTE_WITH_EP)
_permute_with_ep_grad = distributed(operators.PERMUTE_WITH_EP_GRAD)
_unpermute_with_ep = distributed(operators.UNPERMUTE_WITH_EP)
_unpermute_with_ep_grad = distributed(operators.UNPERMUTE_WITH_EP_GRAD)


@indivisible
def moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """Copies each token once per chosen expert, into rows sorted by expert. Ties keep the tokens' order.

    Args:
        tokens: Shape (T, H), in float32, float16 or bfloat16.
        indices: The expert ids, none negative, in int32 or int64. Shape (T, K), or (T,) for K = 1.
        num_out_tokens: Keeps the first n rows if positive, drops the last -n if negative, keeps all if None or 0.
        padded_mode: Must be False.

    Returns:
        `(permuted, sorted_indices)`. `permuted` has shape (rows kept, H). `sorted_indices` is int32 with shape
        (T * K,); entry `t * K + k` is the row of token t's choice k, whether or not that row was kept.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape does not fit or `padded_mode` is True.
        RuntimeError: On CPU, if an expert id is negative.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> tokens, experts = ms.Tensor([[1], [2], [3]], ms.float32), ms.Tensor([[1, 2], [3, 1], [2, 3]], ms.int32)
        >>> permuted, sorted_indices = ms_ops.moe_token_permute(tokens, experts)
        >>> permuted.asnumpy().ravel().tolist(), sorted_indices.asnumpy().tolist()
        ([1.0, 2.0, 1.0, 3.0, 2.0, 3.0], [0, 2, 4, 1, 3, 5])
    """
    return _permute((tokens, indices), (num_out_tokens, padded_mode))


@indivisible
def moe_token_permute_grad(
    permuted_grad: Tensor, sorted_indices: Tensor, num_topk: int = 1, padded_mode: bool = False
) -> Tensor:
    """The gradient of `moe_token_permute`: each token gets the sum of its rows that were kept.

    Args:
        permuted_grad: Shape (rows kept, H).
        sorted_indices: As `moe_token_permute` returned it.
        num_topk: K. It must divide the length of `sorted_indices`.
        padded_mode: Must be False.

    Returns:
        Shape (T, H).

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape or `num_topk` does not fit, or `padded_mode` is True.
        RuntimeError: On CPU, if `sorted_indices` is not a permutation.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> rows, sorted_indices = ms.Tensor([[1], [2], [4], [8]], ms.float32), ms.Tensor([0, 2, 3, 1], ms.int32)
        >>> ms_ops.moe_token_permute_grad(rows, sorted_indices, 2).asnumpy().tolist()
        [[5.0], [10.0]]
    """
    return _permute_grad((permuted_grad, sorted_indices), (num_topk, padded_mode))


@indivisible
def moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: None = None,
) -> Tensor:
    """Brings rows back to their tokens, and sums each token's K rows with the weights `probs`.

    Args:
        permuted_tokens: Shape (rows, H), in float32, float16 or bfloat16. Rows that were dropped count as zeros.
        sorted_indices: As `moe_token_permute` returned it.
        probs: Shape (T, K), in token order and any of the three float dtypes. Without it nothing is summed.
        padded_mode: Must be False.
        restore_shape: Must be None.

    Returns:
        Shape (T, H), or (T * K, H) without `probs`, in the dtype of `permuted_tokens`.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape does not fit, `padded_mode` is True or `restore_shape` is given.
        RuntimeError: On CPU, if `sorted_indices` is not a permutation.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> rows, sorted_indices = ms.Tensor([[1], [2], [4], [8]], ms.float32), ms.Tensor([0, 2, 3, 1], ms.int32)
        >>> probs = ms.Tensor([[0.5, 0.5], [0.25, 0.75]], ms.float32)
        >>> ms_ops.moe_token_unpermute(rows, sorted_indices, probs).asnumpy().tolist()
        [[2.5], [3.5]]
    """
    return _unpermute((permuted_tokens, sorted_indices, probs), (padded_mode, restore_shape))


@indivisible
def moe_token_unpermute_grad(
    permuted_tokens: Tensor,
    unpermuted_grad: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: None = None,
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `moe_token_unpermute`.

    Args:
        permuted_tokens: As in the forward call.
        unpermuted_grad: The gradient of the output.
        sorted_indices: As in the forward call.
        probs: As in the forward call.
        padded_mode: Must be False.
        restore_shape: Must be None.

    Returns:
        `(d_permuted, d_probs)`. `d_probs` is 0 for a dropped row, and None without `probs`.

    Raises:
        TypeError: As the forward call does.
        ValueError: As the forward call does, or if `unpermuted_grad` is not shaped like its output.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> rows, sorted_indices = ms.Tensor([[3], [5]], ms.float32), ms.Tensor([1, 0], ms.int32)
        >>> gradient, probs = ms.Tensor([[2]], ms.float32), ms.Tensor([[0.25, 0.75]], ms.float32)
        >>> d_rows, d_probs = ms_ops.moe_token_unpermute_grad(rows, gradient, sorted_indices, probs)
        >>> d_rows.asnumpy().tolist(), d_probs.asnumpy().tolist()
        ([[1.5], [0.5]], [[10.0, 6.0]])
    """
    tensors = (permuted_tokens, unpermuted_grad, sorted_indices, probs)
    return _unpermute_grad(tensors, (padded_mode, restore_shape))


@indivisible
def moe_token_permute_with_ep(
    tokens: Tensor, indices: Tensor, probs: Tensor | None = None, *, row_range: Sequence[int], padded_mode: bool = False
) -> tuple[Tensor, Tensor, Tensor | None]:
    """`moe_token_permute` for one expert-parallel rank: only the rows in `row_range` are produced.

    Args:
        tokens: Shape (T, H), in float32, float16 or bfloat16.
        indices: The expert ids, none negative, in int32 or int64. Shape (T, K), or (T,) for K = 1.
        probs: The shape of `indices`, in float32 or the dtype of `tokens`. It is sorted too, and scales nothing.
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
    return _permute_with_ep((tokens, indices, probs), (row_range, padded_mode))


@indivisible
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
        permuted_probs_grad: Shape (end - start,), in the dtype of `permuted_grad`.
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
    tensors = (permuted_grad, sorted_indices, permuted_probs_grad)
    return _permute_with_ep_grad(tensors, (num_topk, row_range, padded_mode))


@indivisible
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
    return _unpermute_with_ep((permuted_tokens, sorted_indices, probs), (num_topk, row_range, padded_mode))


@indivisible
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
    tensors = (unpermuted_grad, sorted_indices, permuted_tokens, probs)
    return _unpermute_with_ep_grad(tensors, (num_topk, row_range, padded_mode))
