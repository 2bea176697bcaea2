"""Settings that reach a primitive as inputs, because they change every step or are known only at run time.

Their numbers travel end to end in one int64 tensor. Shape inference cannot read that, so the output sizes that they
decide travel as the shape of an empty tensor, the carrier.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..core.call import Call
from ..core.settings import UNKNOWN
from . import native
from .inference import CARRIER_RANK, END_OF_SHAPE, Signature, carrier_shape
from .private_api import HostCheck, tensor_to_tuple, tuple_to_tensor


def carried_names(call: Call, compiled: bool) -> tuple[str, ...]:
    if compiled:
        return tuple(name for name, value in call.settings.items() if value is UNKNOWN)
    return tuple(each.name for each in call.operator.settings if each.per_step and call.settings[each.name] is not None)


def packer(signature: Signature) -> Callable[[Sequence[Any]], tuple[int, ...]]:
    places = signature.places()

    def pack(settings: Sequence[Any]) -> tuple[int, ...]:
        numbers: tuple[int, ...] = ()
        for index, _, sequence in places:
            numbers = numbers + (tuple(settings[index]) if sequence else (settings[index],))
        return numbers

    return pack


def eager_inputs(call: Call, signature: Signature) -> tuple[Tensor, Tensor]:
    numbers = packer(signature)(tuple(call.settings.values()))
    return Tensor(np.array(numbers, np.int64)), Tensor(np.empty(carrier_shape(call), np.float32))


@functools.lru_cache(256)
def run_time_check(
    signature: Signature, question: str = "carrier", answer_length: int = CARRIER_RANK
) -> Callable[[Sequence[Any], Sequence[Any]], tuple[Tensor, tuple[int, ...]]]:
    """A graph function that checks a call once its values exist, and returns the numbers and the answer."""
    pack = packer(signature)
    checker = HostCheck(f"{native.library_path('cpu')}:MsOpsCheck", signature, question, answer_length)

    def checked(tensors: Sequence[Any], settings: Sequence[Any]) -> tuple[Tensor, tuple[int, ...]]:
        numbers = pack(settings)
        described: tuple[int, ...] = ()  # without lengths, because a graph may keep a stale len()
        for tensor in tensors:
            if tensor is not None:
                described = described + tensor.shape + (END_OF_SHAPE,)
        shape = ops.stop_gradient(checker(tuple_to_tensor(described + numbers, ms.int64)))
        return ops.stop_gradient(tuple_to_tensor(numbers, ms.int64)), tensor_to_tuple(shape)

    return checked
