"""The public NSA functions and Cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mindspore import Tensor

from ...backends.private_capture import indivisible
from ...parallel.graph import distributed
from ...parallel.sharded_cell import ShardedCell
from ...parallel.strategy import Strategy
from .operators import COMPRESS, COMPRESS_GRAD

_compress, _compress_grad = distributed(COMPRESS), distributed(COMPRESS_GRAD)


@indivisible
def nsa_compress(
    input: Tensor,
    weight: Tensor,
    compress_block_size: int,
    compress_stride: int,
    *,
    actual_seq_len: Sequence[int],
    act_seq_len_type: int = 0,
    layout: str = "TND",
) -> Tensor:
    """Compresses each window of tokens into their weighted sum, as Native Sparse Attention does for keys and values.

    Windows start every `compress_stride` tokens and never leave their sequence. A sequence shorter than a block has
    none.

    Args:
        input: Sequences packed end to end, with shape (T, N, D), in float32, float16 or bfloat16.
        weight: Shape (`compress_block_size`, N), in the dtype of `input`.
        compress_block_size: The length of a window.
        compress_stride: The distance between the starts of two windows.
        actual_seq_len: The offset at which each sequence ends: never decreasing, and the last is T.
        act_seq_len_type: Must be 0.
        layout: Must be "TND".

    Returns:
        Shape (windows, N, D).

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape or `actual_seq_len` does not fit, or `act_seq_len_type` or `layout` is another.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x, weight = ms.Tensor([[[1]], [[2]], [[3]], [[9]]], ms.float32), ms.Tensor([[1], [10]], ms.float32)
        >>> ms_ops.nsa_compress(x, weight, 2, 1, actual_seq_len=[3, 4]).asnumpy().ravel().tolist()
        [21.0, 32.0]
    """
    return _compress((input, weight), (compress_block_size, compress_stride, actual_seq_len, act_seq_len_type, layout))


@indivisible
def nsa_compress_grad(
    output_grad: Tensor,
    input: Tensor,
    weight: Tensor,
    compress_block_size: int,
    compress_stride: int,
    *,
    actual_seq_len: Sequence[int],
    act_seq_len_type: int = 0,
    layout: str = "TND",
) -> tuple[Tensor, Tensor]:
    """The gradients of `nsa_compress`.

    Args:
        output_grad: The gradient of the output.
        input: As in the forward call.
        weight: As in the forward call.
        compress_block_size: As in the forward call.
        compress_stride: As in the forward call.
        actual_seq_len: As in the forward call.
        act_seq_len_type: Must be 0.
        layout: Must be "TND".

    Returns:
        `(d_input, d_weight)`. A token that is in no window gets 0.

    Raises:
        TypeError: As the forward call does.
        ValueError: As the forward call does, or if `output_grad` is not shaped like its output.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x, weight = ms.Tensor([[[1]], [[2]], [[3]]], ms.float32), ms.Tensor([[1], [10]], ms.float32)
        >>> d_x, _ = ms_ops.nsa_compress_grad(ms.Tensor([[[1]]], ms.float32), x, weight, 2, 2, actual_seq_len=[3])
        >>> d_x.asnumpy().ravel().tolist()
        [1.0, 10.0, 0.0]
    """
    settings = (compress_block_size, compress_stride, actual_seq_len, act_seq_len_type, layout)
    return _compress_grad((output_grad, input, weight), settings)


class NsaCompress(ShardedCell):
    """`nsa_compress` as a Cell, called with `(input, weight, actual_seq_len=None)`.

    `actual_seq_len` usually changes every step, so the call takes it too, in place of the constructor's.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x, weight = ms.Tensor([[[1]], [[2]]], ms.float32), ms.Tensor([[1], [10]], ms.float32)
        >>> ms_ops.nn.NsaCompress(2, 1)(x, weight, [2]).asnumpy().tolist()
        [[[21.0]]]
    """

    def __init__(
        self,
        compress_block_size: int,
        compress_stride: int,
        *,
        actual_seq_len: Sequence[int] | None = None,
        act_seq_len_type: int = 0,
        layout: str = "TND",
    ) -> None:
        ends = (0,) if actual_seq_len is None else actual_seq_len
        super().__init__(COMPRESS, compress_block_size, compress_stride, ends, act_seq_len_type, layout)
        if actual_seq_len is None:  # so that a call without it is told that it is missing
            self._settings = self._settings[:2] + (None,) + self._settings[3:]
            self._use(Strategy())

    def construct(self, input: Tensor, weight: Tensor, actual_seq_len: Sequence[int] | None = None) -> Tensor:
        return _compress((input, weight), _with_ends(self._arguments, actual_seq_len))

    def on_shards(self, input: Tensor, weight: Tensor, actual_seq_len: Sequence[int] | None = None) -> Any:  # type: ignore[override]
        """As for every Cell, and takes `actual_seq_len` as the call does."""
        return self._run_on_shards((input, weight), _with_ends(self._settings, actual_seq_len))


def _with_ends(settings: tuple[Any, ...], actual_seq_len: Sequence[int] | None) -> tuple[Any, ...]:
    return settings if actual_seq_len is None else settings[:2] + (actual_seq_len,) + settings[3:]
