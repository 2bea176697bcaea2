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
from ..core.declaration import OPERATORS
from ..core.settings import UNKNOWN, parse_setting
from .inference import Signature, split_shapes
from .private_api import tensor_to_tuple, tuple_to_tensor

_CARRIED_SIZES = 2


def carried_names(call: Call, compiled: bool) -> tuple[str, ...]:
    if compiled:
        return tuple(name for name, value in call.settings.items() if value is UNKNOWN)
    return tuple(each.name for each in call.operator.settings if each.per_step and call.settings[each.name] is not None)


def layout(signature: Signature) -> tuple[tuple[int, int, bool], ...]:
    """For each carried setting: its index among the settings, where its numbers start, and whether it is a sequence.

    A sequence takes all the remaining numbers, so an operator declares it after its other mutable settings.
    """
    settings = OPERATORS[signature.operator].settings
    carried = [(index, each) for index, each in enumerate(settings) if each.name in signature.carried]
    return tuple((index, start, each.sequence) for start, (index, each) in enumerate(carried))


def packer(signature: Signature) -> Callable[[Sequence[Any]], tuple[int, ...]]:
    places = layout(signature)

    def pack(settings: Sequence[Any]) -> tuple[int, ...]:
        numbers: tuple[int, ...] = ()
        for index, _, sequence in places:
            numbers = numbers + (tuple(settings[index]) if sequence else (settings[index],))
        return numbers

    return pack


def unpacker(signature: Signature) -> Callable[[tuple[int, ...]], tuple[Any, ...]]:
    """The function from the carried numbers to all of the settings."""
    places, constants = layout(signature), signature.settings

    def unpack(numbers: tuple[int, ...]) -> tuple[Any, ...]:
        settings = constants
        for index, start, sequence in places:
            value = numbers[start:] if sequence else numbers[start]
            settings = settings[:index] + (value,) + settings[index + 1 :]
        return settings

    return unpack


def _derived_sizes(call: Call) -> list[int]:
    sizes = [call.sizes[dim] for dim in call.derived_dims()]
    return sizes + [0] * (_CARRIED_SIZES - len(sizes))


def eager_inputs(call: Call, signature: Signature) -> tuple[Tensor, Tensor]:
    numbers = packer(signature)(tuple(call.settings.values()))
    return Tensor(np.array(numbers, np.int64)), Tensor(np.empty((0, *_derived_sizes(call)), np.float32))


@functools.lru_cache(256)
def run_time_check(signature: Signature) -> Callable[[Sequence[Any], Sequence[Any]], tuple[Tensor, tuple[int, ...]]]:
    """A graph function that checks a call once its values exist, and returns the numbers and the carrier's shape."""
    operator, unpack, pack = OPERATORS[signature.operator], unpacker(signature), packer(signature)

    def check(numbers: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        settings = unpack(tuple(numbers.tolist()))
        pairs = zip(operator.settings, settings, strict=True)
        values = [parse_setting(operator.label, each, value) for each, value in pairs if each.name in signature.carried]
        return np.array([0, *_derived_sizes(signature.resolve(split_shapes(shapes.tolist()), values))], np.int64)

    checker = ops.Custom(check, (1 + _CARRIED_SIZES,), ms.int64, "pyfunc")
    checker.set_device("CPU")

    def checked(tensors: Sequence[Any], settings: Sequence[Any]) -> tuple[Tensor, tuple[int, ...]]:
        shapes: tuple[int, ...] = ()
        for tensor in tensors:
            if tensor is not None:
                shapes = shapes + (len(tensor.shape),) + tensor.shape
        numbers = tuple_to_tensor(pack(settings), ms.int64)
        carrier_shape = ops.stop_gradient(checker(numbers, tuple_to_tensor(shapes, ms.int64)))
        return ops.stop_gradient(numbers), tensor_to_tuple(carrier_shape)

    return checked
