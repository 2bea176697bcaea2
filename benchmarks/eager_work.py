"""The same work by our operators and by MindSpore's. Its CPU has none of these, so there a call is `mint.neg`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, ops
from mindspore.ops.auto_generate import gen_ops_prim

import ms_ops

EXPERTS = 4


class Operators(NamedTuple):
    rope: Callable[..., Any]
    permute: Callable[..., Any]
    unpermute: Callable[..., Any]
    apply_rotary: Callable[..., Any]
    dispatch_and_combine: Callable[..., Any]


def on_cpu() -> bool:
    return ms.get_context("device_target") == "CPU"


def on_device(tensor: Tensor) -> Tensor:
    """Or its first user would pay for the copy."""
    return tensor if on_cpu() else tensor.to("Ascend")


def ones(*shape: int, dtype: Any = None) -> Tensor:
    """MindSpore's unpermute takes only bfloat16."""
    return on_device(Tensor(np.ones(shape), dtype or (ms.float32 if on_cpu() else ms.bfloat16)))


def our_operators() -> Operators:
    dispatcher = ms_ops.nn.MoeDispatcher(EXPERTS)

    def dispatch_and_combine(tokens: Tensor, experts: Tensor, probs: Tensor) -> Tensor:
        rows, _, routed = dispatcher.dispatch(tokens, experts)
        return dispatcher.combine(rows, routed, probs)

    return Operators(
        rope=ms_ops.rotary_position_embedding,
        permute=ms_ops.moe_token_permute,
        unpermute=ms_ops.moe_token_unpermute,
        apply_rotary=ms_ops.apply_rotary,
        dispatch_and_combine=dispatch_and_combine,
    )


def native_operators() -> Operators:
    rope, permute, unpermute = gen_ops_prim.RotaryPositionEmbedding(), ops.moe_token_permute, ops.moe_token_unpermute
    if on_cpu():
        rope = unpermute = lambda x, *_: mint.neg(x)  # noqa: E731
        permute = lambda x, indices, *_: (mint.neg(x), indices)  # noqa: E731

    def apply_rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        shape = (1, cos.shape[0], 1, cos.shape[1])
        cos, sin = cos.reshape(shape), sin.reshape(shape)
        return rope(q, cos, sin, 0), rope(k, cos, sin, 0)

    def dispatch_and_combine(tokens: Tensor, experts: Tensor, probs: Tensor) -> Tensor:
        """A dispatcher leaves out the choices of -1, says which it kept, and counts each expert's rows."""
        if on_cpu():  # one call to count, one to permute and one to unpermute
            return mint.neg(mint.neg(mint.neg(tokens)))
        keys, _ = mint.remainder(experts, EXPERTS + 1), mint.ge(experts, 0)
        counts = mint.histc(keys, EXPERTS, 0, EXPERTS - 1)
        rows, sorted_indices = permute(tokens, keys, int(counts.asnumpy().sum()))
        return unpermute(rows, sorted_indices, probs)

    return Operators(rope, permute, unpermute, apply_rotary, dispatch_and_combine)
