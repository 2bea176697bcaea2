"""Checks a call while a card's graph runs, without leaving that graph."""

from __future__ import annotations

import functools
from typing import Any

from mindspore import float32, mint, ops

from ...core.routes import Launch
from .. import carried, native
from ..bprops import as_bprop
from ..inference import NUMBER_RANGE, Signature
from ..private_api import CheckOnCard

_DOES_NOTHING = "aclnnInplaceZero"  # when it is given a tensor without elements


@functools.lru_cache(256)
def check_on_card(signature: Signature, question: str, answer_length: int) -> Launch:
    """Shape inference sees only shapes, so the carried numbers and the answer travel as those of empty tensors."""
    native.load("ascend")
    count, pack = sum(dtype is not None for dtype in signature.dtypes), carried.packer(signature)
    no_gradients = (None,) * (count + 2)
    text = f"{signature.operator} {_DOES_NOTHING} t0\n"

    def backward(inputs: Any, out: Any, dout: Any) -> tuple[Any, ...]:
        return no_gradients

    asked, bprop = f"{question} {answer_length}", as_bprop(count + 2, backward)
    checker = CheckOnCard(native.library_path("ascend"), _DOES_NOTHING, signature, asked, bprop)

    def ask(tensors: Any, settings: Any) -> Any:
        sizes: tuple[int, ...] = (0,)
        for number in pack(settings):
            sizes = sizes + (number % NUMBER_RANGE,)
        answer = checker(*((mint.zeros(sizes, dtype=float32),) + tensors[:count] + (text,)))
        return ops.stop_gradient(answer).shape[1:]

    return ask
