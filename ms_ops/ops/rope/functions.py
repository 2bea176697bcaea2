"""The public RoPE functions and Cell."""

from __future__ import annotations

from mindspore import Tensor

from ...backends.private_capture import indivisible
from ...parallel.graph import distributed
from ...parallel.sharded_cell import ShardedCell
from .operators import FULL_GRAD, INPUT_GRAD, ROPE

_rope, _input_grad, _full_grad = map(distributed, (ROPE, INPUT_GRAD, FULL_GRAD))


@indivisible
def rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int | str = 0) -> Tensor:
    """Rotates pairs of channels of `x`: `x * cos + rotate(x) * sin`, in one pass. Differentiable in all three.

    Args:
        x: Rank 3 or 4, in float32, float16 or bfloat16, in any layout whose last axis is the head dimension D.
        cos: The rank of `x`, in its dtype or float32. The last axis is D, and each other is 1 or that of `x`.
        sin: The shape and dtype of `cos`.
        mode: Which channels pair up. 0 or "half": (j, j + D/2). 1 or "interleave": (2j, 2j + 1). 2 or "quarter":
            "half" on each half of the row. 3 or "interleave-half": reads (2j, 2j + 1) and writes (j, j + D/2).

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        TypeError: If the dtypes differ or are unsupported, or `mode` is neither an int nor a str.
        ValueError: If a shape does not fit, `mode` is unknown, or D is odd (for "quarter", no multiple of 4).

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x = ms.Tensor([[[1, 2, 3, 4]]], ms.float32)
        >>> cos, sin = ms.Tensor([[[0] * 4]], ms.float32), ms.Tensor([[[1] * 4]], ms.float32)
        >>> ms_ops.rotary_position_embedding(x, cos, sin, "interleave").asnumpy().tolist()
        [[[-2.0, 1.0, -4.0, 3.0]]]
    """
    return _rope((x, cos, sin), (mode,))


@indivisible
def rotary_position_embedding_grad(
    dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None = None, mode: int | str = 0
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The gradients of `rotary_position_embedding`, for those who write a backward pass by hand.

    Args:
        dy: The gradient of the output.
        cos: As in the forward call.
        sin: As in the forward call.
        x: The forward input. Only the gradients of `cos` and `sin` need it.
        mode: As in the forward call.

    Returns:
        `(dx, dcos, dsin)`. The last two are summed over the broadcast axes, and are None without `x`.

    Raises:
        TypeError: As the forward call does.
        ValueError: As the forward call does, or if `x` and `dy` differ in shape.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> dy = ms.Tensor([[[1, 2]]], ms.float32)
        >>> cos, sin = ms.Tensor([[[0, 0]]], ms.float32), ms.Tensor([[[1, 1]]], ms.float32)
        >>> dx, dcos, dsin = ms_ops.rotary_position_embedding_grad(dy, cos, sin)
        >>> dx.asnumpy().tolist(), dcos
        ([[[2.0, -1.0]]], None)
    """
    if x is None:
        return _input_grad((dy, cos, sin), (mode,)), None, None
    return _full_grad((dy, cos, sin, x), (mode,))


class RotaryPositionEmbedding(ShardedCell):
    """`rotary_position_embedding` as a Cell, called with `(x, cos, sin)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x, cos, sin = (ms.Tensor([[row]], ms.float32) for row in ([1, 2], [0, 0], [1, 1]))
        >>> ms_ops.nn.RotaryPositionEmbedding("half")(x, cos, sin).asnumpy().tolist()
        [[[-2.0, 1.0]]]
    """

    def __init__(self, mode: int | str = 0) -> None:
        super().__init__(ROPE, mode)

    def construct(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return _rope((x, cos, sin), self._arguments)
