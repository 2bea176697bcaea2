"""The grouped product and its two gradients. Each is bilinear, and its own gradients are the other two."""

from __future__ import annotations

from mindspore import Tensor, ops

from ... import library
from ...library import FLOATS, Call, Input, Output, Rule
from . import native

DIMS = (
    dict.fromkeys(("x", "dx"), ("rows", "in_features"))
    | dict.fromkeys(("y", "dy"), ("rows", "out_features"))
    | dict.fromkeys(("weight", "d_weight"), ("groups", "in_features", "out_features"))
    | {"group_sizes": ("groups",)}
)
_GROUP_SIZES = Input(dtypes=["int32", "int64"], ranks=[1])


def _rule(call: Call) -> Rule:
    """A feature axis that both factors have is summed over."""
    first, second = (DIMS[name] for name in call.inputs if name != "group_sizes")
    features = ("in_features", "out_features")
    summed = [dim for dim in features if dim in first and dim in second]
    return Rule(DIMS, split=[dim for dim in features if dim not in summed], summed=summed, per_rank=("rows", "groups"))


def _factors(first: str, second: str) -> dict[str, Input]:
    """Only the gradient of one factor needs the values of the other."""
    return {
        first: Input(dtypes=FLOATS, ranks=[len(DIMS[first])], saved_for=[second]),
        second: Input(like=first, ranks=[len(DIMS[second])], saved_for=[first]),
        "group_sizes": _GROUP_SIZES,
    }


@library.operator(
    "ms_ops::grouped_matmul", _rule, inputs=_factors("x", "weight"), outputs={"y": Output()}, zero_when_empty=True
)
def grouped_matmul(x: Tensor, weight: Tensor, group_sizes: Tensor) -> Tensor:
    """Multiplies each group of consecutive rows by its own matrix, as the experts of a mixture do.

    Rows past the last group give zeros, and get a zero gradient. So does the matrix of an empty group.

    Args:
        x: Shape (R, K), in float32, float16 or bfloat16.
        weight: Shape (G, K, N), in the dtype of `x`.
        group_sizes: The number of rows in each group, with shape (G,), in int32 or int64. None may be negative, and
            their sum is at most R. The CPU checks that. On Ascend the host never reads them, so nothing does.

    Returns:
        Shape (R, N).

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape does not fit.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x, weight = ms.Tensor([[1], [2], [3], [4]], ms.float32), ms.Tensor([[[10]], [[100]]], ms.float32)
        >>> ms_ops.grouped_matmul(x, weight, ms.Tensor([2, 1])).asnumpy().tolist()
        [[10.0], [20.0], [300.0], [0.0]]
    """
    return native.rows_by_weight(x, weight, group_sizes)


@library.operator(
    "ms_ops::grouped_matmul_input_grad",
    _rule,
    inputs=_factors("dy", "weight"),
    outputs={"dx": Output()},
    zero_when_empty=True,
)
def grouped_matmul_input_grad(dy: Tensor, weight: Tensor, group_sizes: Tensor) -> Tensor:
    """Each group of `dy` times the transpose of its matrix."""
    return native.rows_by_transposed_weight(dy, weight, group_sizes)


@library.operator(
    "ms_ops::grouped_matmul_weight_grad",
    _rule,
    inputs=_factors("x", "dy"),
    outputs={"d_weight": Output()},
    zero_when_empty=True,
)
def grouped_matmul_weight_grad(x: Tensor, dy: Tensor, group_sizes: Tensor) -> Tensor:
    """The transpose of each group of `x` times that group of `dy`."""
    return native.transposed_rows_by_rows(x, dy, group_sizes)


product, input_grad = grouped_matmul.local(), grouped_matmul_input_grad.local()
weight_grad = grouped_matmul_weight_grad.local()

# Eagerly a factor is saved, and so is a Tensor here, only if the other one needs a gradient. A graph drops by itself
# what nobody needs.


@grouped_matmul.backward
def _backward(dy: Tensor, x: Tensor, weight: Tensor, group_sizes: Tensor) -> tuple[Tensor | None, ...]:
    dx = input_grad(dy, weight, group_sizes) if isinstance(weight, Tensor) else None
    d_weight = weight_grad(x, dy, group_sizes) if isinstance(x, Tensor) else None
    if library.is_compiling():
        # dx may read the weight through a view, and MindSpore does not keep an optimizer's write behind such a read.
        d_weight = ops.depend(d_weight, dx)
    return dx, d_weight, None


@grouped_matmul_input_grad.backward
def _input_grad_backward(for_dx: Tensor, dy: Tensor, weight: Tensor, group_sizes: Tensor) -> tuple[Tensor | None, ...]:
    d_dy = product(for_dx, weight, group_sizes) if isinstance(weight, Tensor) else None
    d_weight = weight_grad(for_dx, dy, group_sizes) if isinstance(dy, Tensor) else None
    return d_dy, d_weight, None


@grouped_matmul_weight_grad.backward
def _weight_grad_backward(for_weight: Tensor, x: Tensor, dy: Tensor, group_sizes: Tensor) -> tuple[Tensor | None, ...]:
    dx = input_grad(dy, for_weight, group_sizes) if isinstance(dy, Tensor) else None
    d_dy = product(x, for_weight, group_sizes) if isinstance(x, Tensor) else None
    return dx, d_dy, None


grouped_matmul.cpu_kernel(None, "grouped_matmul", checks_contents=True)
grouped_matmul_input_grad.cpu_kernel(None, "grouped_matmul_input_grad", checks_contents=True)
grouped_matmul_weight_grad.cpu_kernel(None, "grouped_matmul_weight_grad", checks_contents=True)

GroupedMatmul = grouped_matmul.cell(
    "GroupedMatmul",
    """`grouped_matmul` as a Cell, called with `(x, weight, group_sizes)`.

    With `per_rank=True`, `shard` may split the rows and the groups over the same cards. Each card then multiplies its
    own rows by its own matrices, and its group sizes count from its first row.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x, weight = ms.Tensor([[1], [2]], ms.float32), ms.Tensor([[[10]], [[100]]], ms.float32)
        >>> ms_ops.nn.GroupedMatmul()(x, weight, ms.Tensor([1, 1])).asnumpy().tolist()
        [[10.0], [200.0]]
    """,
    per_rank=True,
)
