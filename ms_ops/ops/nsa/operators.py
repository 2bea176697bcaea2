"""NsaCompress and its gradient. It is bilinear in input and weight, so the two give every order of gradient."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence

from mindspore import Tensor

from ... import library
from ...library import FLOATS, UNKNOWN, Call, Input, Setting
from ..add_n import local_add_n
from .windows import compressed, constant_starts, gradients


def _ends(value: object) -> tuple[int, ...]:
    expected = (
        "a tuple, list or Tensor of the sequences' end offsets: at least one int, none negative, never decreasing"
    )
    ends = library.integers(value, expected)
    if not ends or any(end < begin for begin, end in zip((0, *ends), ends, strict=False)):
        raise ValueError(expected)
    return ends


def window_counts(call: Call) -> list[int]:
    """For each sequence."""
    ends, block, stride = (call.settings[name] for name in ("actual_seq_len", "compress_block_size", "compress_stride"))
    return [max(0, (end - begin - block) // stride + 1) for begin, end in zip((0, *ends), ends, strict=False)]


def _check(call: Call) -> None:
    sizes, ends, block = call.sizes, call.settings["actual_seq_len"], call.settings["compress_block_size"]
    if sizes.setdefault("block", block) != block:
        call.refuse(f"weight must have compress_block_size = {block} rows, got shape {call.shape('weight')}")
    if ends is UNKNOWN:
        return
    if sizes.get("tokens", ends[-1]) < ends[-1]:
        call.refuse(
            f"actual_seq_len must end at or before {sizes['tokens']}, the tokens of input, got {reprlib.repr(ends)}"
        )
    windows = sum(window_counts(call))
    if sizes.setdefault("windows", windows) != windows:
        call.refuse(f"output_grad must have {windows} rows, one per window, got shape {call.shape('output_grad')}")


_LET_THROUGH = "CANN lets other values through to a kernel that ignores or misreads them"
_SETTINGS = {
    "compress_block_size": Setting(library.positive),
    "compress_stride": Setting(library.positive),
    "actual_seq_len": Setting(_ends, variable=True),
    "act_seq_len_type": Setting(library.only(0, _LET_THROUGH)),
    "layout": Setting(library.only("TND", _LET_THROUGH)),
}


@library.operator(
    "ms_ops::nsa_compress",
    "input[tokens heads head], weight[block heads] -> output[windows heads head]",
    split=["heads", "head"],
    inputs={"input": Input(dtypes=FLOATS), "weight": Input(like="input")},
    settings=_SETTINGS,
    check=_check,
    widen=True,
    zero_when_empty=True,
)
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
        actual_seq_len: The offset at which each sequence ends, as ints or an integer Tensor: never decreasing, and at
            most T. Tokens past the last are padding.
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
    starts = constant_starts(actual_seq_len, compress_block_size, compress_stride)
    return compressed(input, weight, starts, compress_block_size)


@library.operator(
    "ms_ops::nsa_compress_grad",
    "output_grad[windows heads head], input[tokens heads head], weight[block heads]"
    " -> d_input[=input], d_weight[=weight]",
    split=["heads"],
    summed=["head"],
    inputs={"output_grad": Input(dtypes=FLOATS), "input": Input(like="output_grad"), "weight": Input(like="input")},
    settings=_SETTINGS,
    check=_check,
    widen=True,
    zero_when_empty=True,
)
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
    starts = constant_starts(actual_seq_len, compress_block_size, compress_stride)
    return gradients(output_grad, input, weight, starts, compress_block_size)


# Untyped, because a backward function must pass their keyword-only argument by position.
_compress: Callable[..., Tensor] = nsa_compress.local()
_compress_grad: Callable[..., tuple[Tensor, Tensor]] = nsa_compress_grad.local()


@nsa_compress.backward
def _backward(
    d_output: Tensor,
    input: Tensor,
    weight: Tensor,
    compress_block_size: int,
    compress_stride: int,
    actual_seq_len: Sequence[int],
) -> tuple[Tensor, Tensor]:
    return _compress_grad(d_output, input, weight, compress_block_size, compress_stride, actual_seq_len)


@nsa_compress_grad.backward
def _grad_backward(
    for_input: Tensor,
    for_weight: Tensor,
    output_grad: Tensor,
    input: Tensor,
    weight: Tensor,
    compress_block_size: int,
    compress_stride: int,
    actual_seq_len: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor]:
    block, stride, ends = compress_block_size, compress_stride, actual_seq_len
    through_input = _compress(for_input, weight, block, stride, ends)
    through_weight = _compress(input, for_weight, block, stride, ends)
    d_input, d_weight = _compress_grad(output_grad, for_input, for_weight, block, stride, ends)
    return local_add_n((through_input, through_weight)), d_input, d_weight


_NAMES = {"block": "compress_block_size", "stride": "compress_stride", "ends": "actual_seq_len"}
nsa_compress.cpu_kernel(None, "nsa_compress", names=_NAMES, omits=["act_seq_len_type", "layout"])
nsa_compress_grad.cpu_kernel(None, "nsa_compress_grad", names=_NAMES, omits=["act_seq_len_type", "layout"])

NsaCompress = nsa_compress.cell(
    "NsaCompress",
    """`nsa_compress` as a Cell, called with `(input, weight, actual_seq_len=None)`.

    `actual_seq_len` usually changes every step, so the call takes it too, in place of the constructor's.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> x, weight = ms.Tensor([[[1]], [[2]]], ms.float32), ms.Tensor([[1], [10]], ms.float32)
        >>> ms_ops.nn.NsaCompress(2, 1)(x, weight, [2]).asnumpy().tolist()
        [[[21.0]]]
    """,
    per_call=["actual_seq_len"],
)
