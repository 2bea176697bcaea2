"""Permute, unpermute and their gradients, which work on the first rows."""

from __future__ import annotations

from mindspore import Tensor

from ... import library
from ...library import FLOATS, Input, Output
from . import formulas
from .shapes import check, rule, settings

MATRIX, SORTED = Input(dtypes=FLOATS, ranks=[2]), Input(dtypes=["int32"], ranks=[1])
# What is only moved may be quantised.
TOKENS = Input(dtypes=(*FLOATS, "int8", "uint8"), ranks=[2], saved_for=[])
INDICES = Input(dtypes=["int32", "int64"], ranks=[1, 2], saved_for=[], pads_at="end")
PROBS = Input(dtypes=FLOATS, ranks=[2], precise=True)
SORT_OUTPUTS = {"permuted": Output(like="tokens"), "sorted_indices": Output(dtype="int32")}
UNPERMUTE_GRADIENTS = {"d_permuted": Output(like="permuted_tokens"), "d_probs": Output(like="probs", needs="probs")}


@library.operator(
    "ms_ops::moe_token_permute",
    rule,
    inputs={"tokens": TOKENS, "indices": INDICES},
    outputs=SORT_OUTPUTS,
    settings=settings("num_out_tokens"),
    check=check,
)
def moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """Copies each token once per chosen expert, into rows sorted by expert. Ties keep the tokens' order.

    Args:
        tokens: Shape (T, H), in float32, float16, bfloat16, int8 or uint8.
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
    slots, sorted_indices = formulas.sort(indices)
    return formulas.first_rows(tokens, indices, slots, num_out_tokens), sorted_indices


@library.operator(
    "ms_ops::moe_token_permute_grad",
    rule,
    inputs={"permuted_grad": Input(dtypes=FLOATS, ranks=[2], saved_for=[]), "sorted_indices": SORTED},
    outputs={"d_tokens": Output()},
    settings=settings("num_topk"),
    check=check,
    zero_when_empty=True,
)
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
    return unpermute(permuted_grad, sorted_indices, formulas.weights(None, sorted_indices, num_topk, permuted_grad))


@library.operator(
    "ms_ops::moe_token_unpermute",
    rule,
    inputs={"permuted_tokens": MATRIX, "sorted_indices": SORTED, "probs": PROBS},
    outputs={"unpermuted": Output()},
    settings=settings("restore_shape"),
    check=check,
    zero_when_empty=True,
)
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
    return formulas.weighted_sum(
        permuted_tokens, sorted_indices, formulas.weights(probs, sorted_indices, 1, permuted_tokens)
    )


@library.operator(
    "ms_ops::moe_token_unpermute_grad",
    rule,
    inputs={
        "permuted_tokens": MATRIX,
        "unpermuted_grad": Input(like="permuted_tokens", ranks=[2]),
        "sorted_indices": SORTED,
        "probs": PROBS,
    },
    outputs=UNPERMUTE_GRADIENTS,
    settings=settings("restore_shape"),
    check=check,
    zero_when_empty=True,
)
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
    return formulas.weighted_sum_gradients(permuted_tokens, unpermuted_grad, sorted_indices, probs)


permute, permute_grad = moe_token_permute.local(), moe_token_permute_grad.local()
unpermute, unpermute_grad = moe_token_unpermute.local(), moe_token_unpermute_grad.local()

_FROM_ZERO = {"first_row": 0}
moe_token_permute.cpu_kernel(
    None, "moe_permute", fixed=_FROM_ZERO, omits=["num_out_tokens", "padded_mode"], checks_contents=True
)
moe_token_permute_grad.cpu_kernel(
    None,
    "moe_combine",
    names={"rows": "permuted_grad", "combined": "d_tokens"},
    fixed=_FROM_ZERO,
    omits=["num_topk", "padded_mode"],
    checks_contents=True,
)
moe_token_unpermute.cpu_kernel(
    None,
    "moe_combine",
    names={"rows": "permuted_tokens", "combined": "unpermuted"},
    fixed=_FROM_ZERO,
    omits=["padded_mode", "restore_shape"],
    checks_contents=True,
)
moe_token_unpermute_grad.cpu_kernel(
    None, "moe_combine_grad", fixed=_FROM_ZERO, omits=["padded_mode", "restore_shape"], checks_contents=True
)

MoeTokenPermute = moe_token_permute.cell(
    "MoeTokenPermute",
    """`moe_token_permute` as a Cell, called with `(tokens, indices)`.

    With `per_rank=True` the tokens may be split, and each rank sorts its own, as a data-parallel layer does. The rows
    and `sorted_indices` are then the ranks' results end to end, and `num_out_tokens` counts on each rank.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> tokens, experts = ms.Tensor([[1], [2]], ms.float32), ms.Tensor([7, 3])
        >>> ms_ops.nn.MoeTokenPermute()(tokens, experts)[0].asnumpy().tolist()
        [[2.0], [1.0]]
    """,
    per_rank=True,
)
MoeTokenUnpermute = moe_token_unpermute.cell(
    "MoeTokenUnpermute",
    """`moe_token_unpermute` as a Cell, called with `(permuted_tokens, sorted_indices, probs=None)`.

    `per_rank=True` undoes a `MoeTokenPermute` that has it too.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> rows, sorted_indices = ms.Tensor([[2], [1]], ms.float32), ms.Tensor([1, 0], ms.int32)
        >>> ms_ops.nn.MoeTokenUnpermute()(rows, sorted_indices).asnumpy().tolist()
        [[1.0], [2.0]]
    """,
    per_rank=True,
)
