"""AddN: the elementwise sum of any number of tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mindspore import Tensor, mint, ops

from ... import library
from ...library import FLOATS, Call, Input


def _needs_widening(call: Call) -> bool:
    is_half = call.outputs["sum"].dtype in ("float16", "bfloat16")
    return call.settings["round_once"] and len(call.inputs) > 2 and is_half


@library.operator(
    "ms_ops::add_n",
    "tensors[...] -> sum[...]",
    split=["..."],
    inputs={"tensors": Input(dtypes=(*FLOATS, "int32", "int64"), saved_for=[], pads_at="start")},
    widen=_needs_widening,
    linear=True,
)
def add_n(tensors: Sequence[Tensor], *, round_once: bool = True) -> Tensor:
    """Adds tensors elementwise. Half-precision inputs are summed in float32 and rounded once.

    Args:
        tensors: A tuple or list of one or more tensors with one shape, of rank 0 to 8, and one dtype: float32,
            float16, bfloat16, int32 or int64.
        round_once: False lets Ascend round after each addition, as `ops.addn` does, which saves the float32
            copies. The CPU rounds once either way.

    Returns:
        The sum, with that shape and dtype.

    Raises:
        TypeError: If an item is not a Tensor, or the dtypes differ or are unsupported.
        ValueError: If there is no tensor or the shapes differ. Nothing is broadcast.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> one = ms.Tensor([1], ms.float16)
        >>> ms_ops.add_n([ms.Tensor([2048], ms.float16), one, one, one, one]).asnumpy().tolist()
        [2052.0]
    """
    if len(tensors) == 1:
        return mint.clone(tensors[0])
    # Eagerly, MindSpore would keep memory for each shape that its AddN sees.
    return ops.addn(tensors) if library.is_compiling() else functools.reduce(mint.add, tensors)


local_add_n = add_n.local()


@add_n.backward
def _backward(d_sum: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (d_sum,) * len(tensors)


add_n.cpu_kernel(None, "add_n", omits=["round_once"])
add_n.aclnn("aclnnAddN(const aclTensorList *tensors, aclTensor *sum)", omits=["round_once"], not_on=["950"])
add_n.detour(
    "widened",
    "CANN rounds to half precision after every addition",
    when=lambda call, target: _needs_widening(call),
    run=local_add_n,
    widen=True,
)
add_n.detour(
    "MindSpore's AddN",
    "aclnnAddN came with CANN 9.1, and not for every chip",
    when=lambda call, target: target.lacks_kernel(call),
)
add_n.across_stages()

AddN = add_n.cell(
    "AddN",
    """`add_n` as a Cell, called with a tuple or list of tensors.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.AddN()([ms.Tensor([1, 2]), ms.Tensor([3, 4])]).asnumpy().tolist()
        [4, 6]
    """,
)
