"""INTrainingReduceV2: the sum and the sum of squares over the spatial axes, as instance normalisation needs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import mindspore as ms
from mindspore import Tensor, mint, ops

from ..backends.dispatch import bind
from ..backends.private_capture import indivisible
from ..core.call import Call
from ..core.declaration import FLOATS, Input, Kernel, Operator, Output, Rule, Setting, numbered_axes
from ..core.routes import composed
from ..core.settings import one_of
from ..parallel.graph import distributed
from ..parallel.sharded_cell import ShardedCell

_RANKS = range(2, 9)
_sum_keeping_axes = ops.ReduceSum(keep_dims=True)


def _rule(call: Call) -> Rule:
    dims = numbered_axes(len(call.shape("x")))
    spatial = dims[2:] if call.settings["data_format"] == "NCHW" else dims[1:-1]
    reduced = tuple(1 if dim in spatial else dim for dim in dims)
    return Rule(
        {"x": dims, "dx": dims} | dict.fromkeys(("sum", "square_sum", "d_sum", "d_square_sum"), reduced), summed=spatial
    )


def _spatial_sum(values: Tensor, data_format: str) -> Tensor:
    if values.ndim == 2:  # a sum over no axes would sum over all
        return values * 1
    first = 2 if data_format == "NCHW" else 1
    end = values.ndim + first - 2
    axes = tuple(range(first, end)) if ops.isconstant(end) else mint.arange(first, end, dtype=ms.int64)
    return _sum_keeping_axes(values, axes)


def _composed(tensors: Any, settings: Any) -> tuple[Tensor, Tensor]:
    x = tensors[0].astype(ms.float32)
    return _spatial_sum(x, settings[0]), _spatial_sum(x * x, settings[0])


def _composed_grad(tensors: Any, settings: Any) -> Tensor:
    x, d_sum, d_square_sum = tensors
    return (x.astype(ms.float32) * (d_square_sum * 2) + d_sum).astype(x.dtype)


def _backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    return (_reduce_grad((tensors[0], gradients[0], gradients[1]), settings),)


def _grad_backward(tensors: Any, settings: Any, dx: Tensor, ddx: Tensor) -> tuple[Any, ...]:
    x, d_sum, d_square_sum = tensors
    wide = ddx.astype(ms.float32)
    d_x = (wide * (d_square_sum * 2)).astype(x.dtype)
    return d_x, _spatial_sum(wide, settings[0]), _spatial_sum(wide * x.astype(ms.float32), settings[0]) * 2


_WHY = "CANN has no aclnn function for it, and its graph operator takes few ranks and no bfloat16"
IN_TRAINING_REDUCE = Operator(
    "in_training_reduce_v2",
    inputs=(Input("x", FLOATS, _RANKS),),
    settings=(Setting("data_format", one_of("NCHW", "NHWC")),),
    outputs=(Output("sum", dtype="float32"), Output("square_sum", dtype="float32")),
    rule=_rule,
    kernel=Kernel("in_training_reduce", settings={"channels_last": lambda settings: settings["data_format"] == "NHWC"}),
    ascend=composed(_WHY, lambda call: _composed),
    backward=_backward,
)
IN_TRAINING_REDUCE_GRAD = replace(
    IN_TRAINING_REDUCE,
    name="in_training_reduce_v2_grad",
    inputs=(*IN_TRAINING_REDUCE.inputs, Input("d_sum", ("float32",), _RANKS), Input("d_square_sum", "d_sum", _RANKS)),
    outputs=(Output("dx", like="x"),),
    kernel=replace(IN_TRAINING_REDUCE.kernel, name="in_training_reduce_grad"),
    ascend=composed(_WHY, lambda call: _composed_grad),
    backward=_grad_backward,
)
_reduce, _reduce_grad = distributed(IN_TRAINING_REDUCE), bind(IN_TRAINING_REDUCE_GRAD)


@indivisible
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
    return _reduce((x,), (data_format,))


class INTrainingReduceV2(ShardedCell):
    """`in_training_reduce_v2` as a Cell, called with `x`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.INTrainingReduceV2("NHWC")(ms.Tensor([[[1, 2], [3, 4]]], ms.float32))[0].asnumpy().tolist()
        [[[4.0, 6.0]]]
    """

    def __init__(self, data_format: str = "NCHW") -> None:
        super().__init__(IN_TRAINING_REDUCE, data_format)

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _reduce((x,), self._arguments)
