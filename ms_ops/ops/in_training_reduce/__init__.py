"""INTrainingReduceV2: the sum and the sum of squares over the spatial axes, as instance normalisation needs.

On Ascend the bodies run. CANN has no aclnn function for it, and its graph operator takes few ranks and no bfloat16.
"""

from __future__ import annotations

from mindspore import Tensor, float32, int64, mint, ops

from ... import library
from ...library import FLOATS, Call, Input, Output, Rule, Setting

_X, _SUM = Input(dtypes=FLOATS, ranks=range(2, 9)), Output(dtype="float32")
_SETTINGS = {"data_format": Setting(library.one_of("NCHW", "NHWC"))}
_FOR_THE_KERNEL = {"channels_last": lambda call: call.settings["data_format"] == "NHWC"}
_sum_keeping_axes = ops.ReduceSum(keep_dims=True)


def _rule(call: Call) -> Rule:
    dims = library.numbered_axes(len(call.shape("x")))
    spatial = dims[2:] if call.settings["data_format"] == "NCHW" else dims[1:-1]
    reduced = tuple(1 if dim in spatial else dim for dim in dims)
    return Rule(
        {"x": dims, "dx": dims} | dict.fromkeys(("sum", "square_sum", "d_sum", "d_square_sum"), reduced),
        split=[dim for dim in dims if dim not in spatial],
        summed=spatial,
    )


def _spatial_sum(values: Tensor, data_format: str) -> Tensor:
    if values.ndim == 2:  # a sum over no axes would sum over all
        return values * 1
    first = 2 if data_format == "NCHW" else 1
    end = values.ndim + first - 2
    if not library.is_compiling():  # Eagerly, MindSpore would keep memory for each shape that ReduceSum sees.
        return mint.sum(values, tuple(range(first, end)), keepdim=True)
    axes = tuple(range(first, end)) if ops.isconstant(end) else mint.arange(first, end, dtype=int64)
    return _sum_keeping_axes(values, axes)


@library.operator(
    "ms_ops::in_training_reduce_v2",
    _rule,
    inputs={"x": _X},
    outputs={"sum": _SUM, "square_sum": _SUM},
    settings=_SETTINGS,
    widen=True,
    zero_when_empty=True,
)
def in_training_reduce_v2(x: Tensor, data_format: str = "NCHW") -> tuple[Tensor, Tensor]:
    """Sums `x` and its squares over the spatial axes, for each sample and channel. Nothing is divided.

    Args:
        x: Rank 2 to 8, in float32, float16 or bfloat16. Axis 0 is the batch.
        data_format: "NCHW" if the channels are axis 1, "NHWC" if they are the last axis, at any rank.

    Returns:
        `(sum, square_sum)`, always in float32, with the rank of `x` and size 1 on the spatial axes.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If the rank or `data_format` is.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> total, squares = ms_ops.in_training_reduce_v2(ms.Tensor([[[1, 2, 3]]], ms.float16))
        >>> total.asnumpy().tolist(), squares.asnumpy().tolist()
        ([[[6.0]]], [[[14.0]]])
    """
    return _spatial_sum(x, data_format), _spatial_sum(x * x, data_format)


@library.operator(
    "ms_ops::in_training_reduce_v2_grad",
    _rule,
    inputs={"x": _X, "d_sum": Input(dtypes=["float32"]), "d_square_sum": Input(like="d_sum")},
    outputs={"dx": Output()},
    settings=_SETTINGS,
    widen=True,
)
def in_training_reduce_v2_grad(x: Tensor, d_sum: Tensor, d_square_sum: Tensor, data_format: str) -> Tensor:
    return x * (d_square_sum * 2) + d_sum


_grad = in_training_reduce_v2_grad.local()


@in_training_reduce_v2.backward
def _backward(d_sum: Tensor, d_square_sum: Tensor, x: Tensor, data_format: str) -> Tensor:
    return _grad(x, d_sum, d_square_sum, data_format)


@in_training_reduce_v2_grad.backward
def _grad_backward(ddx: Tensor, x: Tensor, d_square_sum: Tensor, data_format: str) -> tuple[Tensor, Tensor, Tensor]:
    wide = ddx.astype(float32)
    d_x = (wide * (d_square_sum * 2)).astype(x.dtype)
    return d_x, _spatial_sum(wide, data_format), _spatial_sum(wide * x.astype(float32), data_format) * 2


in_training_reduce_v2.cpu_kernel(None, "in_training_reduce", fixed=_FOR_THE_KERNEL, omits=["data_format"])
in_training_reduce_v2_grad.cpu_kernel(None, "in_training_reduce_grad", fixed=_FOR_THE_KERNEL, omits=["data_format"])

INTrainingReduceV2 = in_training_reduce_v2.cell(
    "INTrainingReduceV2",
    """`in_training_reduce_v2` as a Cell, called with `x`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.INTrainingReduceV2("NHWC")(ms.Tensor([[[1, 2], [3, 4]]], ms.float32))[0].asnumpy().tolist()
        [[[4.0, 6.0]]]
    """,
)
