"""NsaCompress on Ascend. The kernels' limits come from CANN's documents and source, not from a card."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from mindspore import Tensor, mint

from ...library import UNKNOWN, Call, Size, Target
from ..shapes import reshape
from .operators import nsa_compress, nsa_compress_grad, window_counts
from .windows import compressed, computed_starts, constant_starts, gradients

_MULTIPLE = 16  # of the block, the stride and the head size
_MAX_BLOCK, _MAX_HEADS, _MAX_HEAD = 128, 128, 256
# Backward sums a block's rows and heads with one 8-bit repeat count, unless heads this long make it take fewer.
_MAX_BACKWARD_REPEATS, _MIN_HEAD_WITH_FEW_REPEATS = 255, 64
_MAX_BACKWARD_ELEMENTS = 2**32  # its offsets have 32 bits

nsa_compress.aclnn(
    """aclnnNsaCompress(const aclTensor *input, const aclTensor *weight, const aclIntArray *actual_seq_len,
    char *layout, int64_t compress_block_size, int64_t compress_stride, int64_t act_seq_len_type, aclTensor *output)""",
    not_on=["910_93", "950"],
)
nsa_compress_grad.aclnn(
    """aclnnNsaCompressGrad(const aclTensor *output_grad, const aclTensor *input, const aclTensor *weight,
    const aclIntArray *actual_seq_len, int64_t compress_block_size, int64_t compress_stride, int64_t act_seq_len_type,
    char *layout, const aclTensor *d_input, const aclTensor *d_weight)""",
    not_on=["910_93", "950"],
    counted=["actual_seq_len"],
)


def _beyond_the_kernel(call: Call, target: Target) -> bool:
    block, stride = call.sizes["block"], call.settings["compress_stride"]
    heads, head = call.sizes.get("heads", math.inf), call.sizes.get("head", math.inf)
    return (
        target.lacks_kernel(call)
        or call.settings["actual_seq_len"] is UNKNOWN
        or call.inputs["input"].dtype == "float32"
        or not (stride <= block <= _MAX_BLOCK and heads <= _MAX_HEADS and head <= _MAX_HEAD)
        or any(size % _MULTIPLE for size in (block, stride, head))
    )


def _overflows_backward(call: Call, target: Target) -> bool:
    heads, head = call.sizes["heads"], call.sizes["head"]
    if head < _MIN_HEAD_WITH_FEW_REPEATS and call.sizes["block"] * heads > _MAX_BACKWARD_REPEATS:
        return True
    return call.settings["actual_seq_len"][-1] * heads * head > _MAX_BACKWARD_ELEMENTS


def _has_a_gap(call: Call, target: Target) -> bool:
    runs = [has_window for has_window, _ in itertools.groupby(window_counts(call), bool)]
    return runs.count(True) > 1


def _no_rows(input: Tensor) -> Tensor:
    return mint.zeros((0, input.shape[1], input.shape[2]), dtype=input.dtype)


def _no_gradients(input: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return mint.zeros(input.shape, dtype=input.dtype), mint.zeros(weight.shape, dtype=weight.dtype)


def _starts(ends: tuple[int, ...], block: int, stride: int, windows: int, is_constant: bool) -> Tensor:
    return constant_starts(ends, block, stride) if is_constant else computed_starts(ends, block, stride, windows)


def _gathered(
    input: Tensor,
    weight: Tensor,
    compress_stride: int,
    actual_seq_len: tuple[int, ...],
    block: int,
    windows: int,
    is_constant: bool,
) -> Tensor:
    starts = _starts(actual_seq_len, block, compress_stride, windows, is_constant)
    return compressed(input, weight, starts, block)


def _gathered_grad(
    output_grad: Tensor,
    input: Tensor,
    weight: Tensor,
    compress_stride: int,
    actual_seq_len: tuple[int, ...],
    block: int,
    windows: int,
    is_constant: bool,
) -> tuple[Tensor, Tensor]:
    starts = _starts(actual_seq_len, block, compress_stride, windows, is_constant)
    return gradients(output_grad, input, weight, starts, block)


# Untyped, because a sharded call must pass their keyword-only argument by position.
_compress: Callable[..., Tensor] = nsa_compress.local()
_compress_grad: Callable[..., tuple[Tensor, Tensor]] = nsa_compress_grad.local()


def _may_be_padded(call: Call, target: Target) -> bool:
    return call.sizes.get("tokens") != call.settings["actual_seq_len"][-1]


def _unpadded(input: Tensor, tokens: int) -> Tensor:
    """The reshape tells a dynamic graph the size."""
    return reshape(input[:tokens], (tokens, input.shape[1], input.shape[2]))


def _without_padding(
    input: Tensor, weight: Tensor, compress_block_size: int, compress_stride: int, actual_seq_len: tuple[int, ...]
) -> Tensor:
    return _compress(_unpadded(input, actual_seq_len[-1]), weight, compress_block_size, compress_stride, actual_seq_len)


def _without_padding_grad(
    output_grad: Tensor,
    input: Tensor,
    weight: Tensor,
    compress_block_size: int,
    compress_stride: int,
    actual_seq_len: tuple[int, ...],
) -> tuple[Tensor, Tensor]:
    block, stride, tokens = compress_block_size, compress_stride, actual_seq_len[-1]
    d_input, d_weight = _compress_grad(output_grad, _unpadded(input, tokens), weight, block, stride, actual_seq_len)
    padding = mint.zeros((input.shape[0] - tokens, input.shape[1], input.shape[2]), dtype=input.dtype)
    return mint.cat((d_input, padding)), d_weight


for _operator, _zeros, _by_gather in (
    (nsa_compress, _no_rows, _gathered),
    (nsa_compress_grad, _no_gradients, _gathered_grad),
):
    _operator.detour(
        "no window",
        "every sequence is shorter than a block, so a tensor is empty",
        when=lambda call, target: call.sizes.get("windows") == 0,
        run=_zeros,
    )
    _operator.detour(
        "gathered and summed",
        "the chip lacks the kernel, or it does not take this dtype, these sizes or a variable actual_seq_len",
        when=_beyond_the_kernel,
        run=_by_gather,
        fixed={"block": Size("block"), "windows": Size("windows"), "is_constant": lambda call: not call.variables},
        widen=True,
    )
nsa_compress_grad.detour(
    "gathered past a counter",
    "the kernel's repeat count would overflow with this many short heads in a block, or its offsets with this input",
    when=_overflows_backward,
)
nsa_compress_grad.detour(
    "gathered around a gap",
    "the kernel may give a short sequence between two longer ones another's gradient",
    when=_has_a_gap,
)
for _operator, _run in ((nsa_compress, _without_padding), (nsa_compress_grad, _without_padding_grad)):
    _operator.detour(
        "padding cut off",
        "the kernel needs the last sequence to end where the input does",
        when=_may_be_padded,
        run=_run,
    )
