"""TensorMove and Assign: bit-exact copies, into fresh memory and in place."""

from __future__ import annotations

from mindspore import Tensor, mint, ops

from ... import library
from ...library import Input
from ..private_primitives import inplace_copy, is_view


@library.operator(
    "ms_ops::tensor_move",
    "x[...] -> y[...]",
    split=["..."],
    inputs={"x": Input(precise=True, pads_at="start")},
    fresh=True,
)
def tensor_move(x: Tensor) -> Tensor:
    """Copies a tensor, bit for bit, into fresh contiguous memory. Its gradient is the identity.

    Args:
        x: Rank 0 to 8. Bool, any integer of 8 to 64 bits, float16, bfloat16, float32, float64 or complex64.

    Returns:
        The copy.

    Raises:
        TypeError: If `x` is not a Tensor of such a dtype.
        ValueError: If the rank is above 8.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.tensor_move(ms.Tensor([1, 2])).asnumpy().tolist()
        [1, 2]
    """
    return mint.clone(x)


@tensor_move.backward
def _move_backward(dy: Tensor) -> Tensor:
    return dy


tensor_move.cpu_kernel(None, "tensor_move")
tensor_move.aclnn("aclnnInplaceCopy(aclTensor *y, const aclTensor *x)")
_move = tensor_move.local()


@library.operator(
    "ms_ops::assign", "ref[...], value[...] -> ref[...]", split=["..."], inputs={"value": Input(like="ref")}
)
def assign(ref: Tensor, value: Tensor) -> Tensor:
    """Overwrites `ref` with `value`. The two may overlap. No gradient reaches `value`.

    Args:
        ref: Eagerly a Tensor that is no slice or transpose of another. In a graph, a Parameter.
            The dtypes are those of `tensor_move`.
        value: The shape and dtype of `ref`. Nothing is broadcast, and only mixed precision casts it.

    Returns:
        `ref`.

    Raises:
        TypeError: If the dtypes differ or are unsupported, or in a graph if `ref` is not a Parameter.
        ValueError: If the shapes differ, or `ref` is such a view.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> step = ms.Parameter(ms.Tensor(0), name="step")
        >>> _ = ms_ops.assign(step, ms.Tensor(5))
        >>> step.item()
        5
    """
    # A view of `ref` would be overwritten while it is read.
    if library.is_compiling():
        return inplace_copy(ref, value.contiguous())
    return ref.copy_(_move(value) if is_view(value) else value)


def _assign_across_stages(ref: Tensor, value: Tensor) -> Tensor:
    return ops.assign(ref, value)


assign.cpu_kernel(None, "assign")
assign.across_stages(_assign_across_stages)

TensorMove = tensor_move.cell(
    "TensorMove",
    """`tensor_move` as a Cell.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.TensorMove()(ms.Tensor([True])).asnumpy().tolist()
        [True]
    """,
)


class Assign(assign.cell("Assign")):  # type: ignore[misc]
    """`assign` as a Cell, called with `(ref, value)`. For a sharded Parameter, give `shard` that Parameter's layout.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.Assign()(ms.Parameter(ms.Tensor([0]), name="p"), ms.Tensor([7])).asnumpy().tolist()
        [7]
    """

    def on_shards(self, ref: Tensor, value: Tensor) -> Tensor:
        """Overwrites this rank's shard. Every split is allowed and no rank needs another's."""
        return self.construct(ref, value)
