"""torch_npu's functions for torch-style code: `import ms_ops.adapters.msadapter as torch_npu`.

They take and return MindSpore tensors, or those of msadapter 0.1.0 if any argument is one.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from mindspore import Tensor

from ...library import indivisible, is_compiling
from ...ops.moe.operators import moe_token_permute, moe_token_unpermute
from ...ops.nsa import nsa_compress
from ...ops.rope import rotary_position_embedding
from .private_api import patch_for_0_1_0

__all__ = ["npu_moe_token_permute", "npu_moe_token_unpermute", "npu_nsa_compress", "npu_rotary_mul", "patch_for_0_1_0"]


@indivisible
def npu_rotary_mul(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    """`ms_ops.rotary_position_embedding`, where `r1` is the cosine and `r2` the sine."""
    return _call(rotary_position_embedding, self, r1, r2, rotary_mode)


@indivisible
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """`ms_ops.moe_token_permute`."""
    return _call(moe_token_permute, tokens, indices, num_out_tokens, padded_mode)


@indivisible
def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    """`ms_ops.moe_token_unpermute`."""
    return _call(moe_token_unpermute, permuted_tokens, sorted_indices, probs, padded_mode, restore_shape)


@indivisible
def npu_nsa_compress(
    input: Tensor, weight: Tensor, compress_block_size: int, compress_stride: int, *, actual_seq_len: Sequence[int]
) -> Tensor:
    """`ms_ops.nsa_compress`."""
    return _call(nsa_compress, input, weight, compress_block_size, compress_stride, actual_seq_len=actual_seq_len)


def _call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    if not is_compiling():
        old = sys.modules.get("msadapter.pytorch.tensor")
        # Not isinstance, by which that release claims every MindSpore Parameter.
        if old and any(old.Tensor in type(each).__mro__ for each in arguments):
            return old.cast_to_adapter_tensor(function(*old.cast_to_ms_tensor(arguments), **keywords))
    return function(*arguments, **keywords)
