"""Answers MindSpore's questions about a primitive's outputs, at compile time and while a dynamic graph runs."""

from __future__ import annotations

import ctypes
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..core.call import Call, Shape, TensorSpec, resolve, shape_of
from ..core.declaration import OPERATORS
from ..core.frozen import frozen
from ..core.settings import UNKNOWN, parse_setting

UNKNOWN_SIZE, UNKNOWN_RANK = -1, -2  # as MindSpore writes them
CARRIER_RANK = 3
END_OF_SHAPE = -1
NUMBER_RANGE = 2**62  # A number that travels as a size is taken modulo this, because no size is negative.


def from_mindspore(shape: Sequence[int]) -> Shape | None:
    return None if UNKNOWN_RANK in shape else tuple(None if size == UNKNOWN_SIZE else size for size in shape)


def to_mindspore(shape: Shape | None) -> list[int]:
    return [UNKNOWN_RANK] if shape is None else [UNKNOWN_SIZE if size is None else size for size in shape]


def carrier_shape(call: Call) -> tuple[int, ...]:
    """An empty shape that holds the output sizes which no input has."""
    sizes = [call.sizes.get(dim, 0) for dim in call.derived_dims()[: CARRIER_RANK - 1]]
    return (0, *sizes, *[0] * (CARRIER_RANK - 1 - len(sizes)))


def _output_sizes(call: Call) -> tuple[Any, ...]:
    return tuple(size for name in call.outputs for size in call.shape(name))


def _sizes_at_full_rank(call: Call) -> tuple[Any, ...]:
    sizes: tuple[Any, ...] = ()
    for each, spec in zip(call.operator.inputs_for(len(call.arguments)), call.arguments, strict=True):
        if spec:
            shape = call.shape(each.name)
            ones = (1,) * (each.ranks[-1] - len(shape))
            sizes += shape + ones if each.grows_at_end else ones + shape
    return sizes


# What a running graph can ask about a call, beside having it checked.
HOST_QUESTIONS = {"carrier": carrier_shape, "outputs": _output_sizes, "inputs": _sizes_at_full_rank}


class Signature(NamedTuple):
    """All that a primitive's outputs and bprop depend on, apart from its inputs.

    MindSpore takes two primitives with equal attributes for the same one, so this goes into an attribute whole.
    The settings named in `carried` reach the primitive as inputs, and their place in `settings` holds None.
    """

    operator: str
    dtypes: tuple[str | None, ...]
    settings: tuple[Any, ...]
    carried: tuple[str, ...]
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, call: Call, carried: Sequence[str] = (), outputs: Sequence[str] = ()) -> Signature:
        dtypes = tuple(spec and spec.dtype for spec in call.arguments)
        settings = tuple(None if name in carried else value for name, value in call.settings.items())
        return cls(call.operator.name, dtypes, settings, tuple(carried), tuple(outputs or call.outputs))

    def dumps(self) -> str:
        return json.dumps(self)

    @staticmethod
    @functools.lru_cache(1024)
    def loads(text: str | bytes) -> Signature:
        return Signature(*frozen(json.loads(text)))

    @staticmethod
    def in_text(text: str) -> Signature:
        """The signature on the second line of the text that an aclnn primitive gets."""
        return Signature.loads(text.partition("\n")[2])

    def places(self) -> tuple[tuple[int, int, bool], ...]:
        """For each carried setting: its index, where its numbers start, and whether it is a sequence.

        A sequence takes all the remaining numbers, so an operator declares it after its other mutable settings.
        """
        carried = [pair for pair in enumerate(OPERATORS[self.operator].settings) if pair[1].name in self.carried]
        return tuple((index, start, each.sequence) for start, (index, each) in enumerate(carried))

    def unpacker(self) -> Callable[[tuple[int, ...]], tuple[Any, ...]]:
        """The graph function from the carried numbers to all of the settings."""
        places, constants = self.places(), self.settings

        def unpack(numbers: tuple[int, ...]) -> tuple[Any, ...]:
            settings = constants
            for index, start, sequence in places:
                value = numbers[start:] if sequence else numbers[start]
                settings = settings[:index] + (value,) + settings[index + 1 :]
            return settings

        return unpack

    def resolve(self, shapes: Iterable[Shape | None], numbers: tuple[int, ...] | None = None) -> Call:
        """The call with these shapes for the tensors that are present, and these carried numbers if they are known."""
        operator, remaining = OPERATORS[self.operator], iter(shapes)
        arguments = [None if dtype is None else TensorSpec(dtype, next(remaining)) for dtype in self.dtypes]
        settings = list(self.settings if numbers is None else self.unpacker()(numbers))
        for index, _, _ in self.places():
            value = UNKNOWN if numbers is None else settings[index]
            settings[index] = parse_setting(operator.label, operator.settings[index], value)
        return resolve(operator, arguments, settings)

    def infer(self, shapes: Sequence[Shape | None]) -> list[TensorSpec]:
        """The outputs for the shapes of all tensor inputs. A last, empty one has the sizes that `carried` sets."""
        call = self.resolve(shapes)
        if not call.rule.dims:
            return [TensorSpec(call.output_dtype(name), None) for name in self.outputs]
        carrier = shapes[-1] if len(shapes) > len(call.inputs) else None
        given = zip(call.derived_dims(), (carrier or ())[1:], strict=False)
        sizes = call.sizes | {dim: size for dim, size in given if size is not None}
        return [TensorSpec(call.output_dtype(name), shape_of(call.rule.dims[name], sizes)) for name in self.outputs]


def split_shapes(flat: Sequence[int]) -> Iterator[Shape | None]:
    """Reads shapes that are written one after the other, each behind its rank."""
    start = 0
    while start < len(flat):
        end = start + 1 + flat[start]
        yield from_mindspore(flat[start + 1 : end])
        start = end


_Integers = ctypes.POINTER(ctypes.c_int64)
_Reply = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _Integers, ctypes.c_int64, ctypes.c_char_p)


def _answer_as_a_shape(asked: bytes, shapes: list[Shape | None]) -> list[int]:
    """For a check on a card. The first shape holds the carried numbers behind a 0, as the result does the answer."""
    kind, length, signature = asked.split(b" ", 2)
    carrier, *others = shapes
    if carrier is None or any(each is None or None in each for each in shapes):
        return [UNKNOWN_SIZE] * (1 + int(length))
    numbers = tuple(((each or 0) + NUMBER_RANGE // 2) % NUMBER_RANGE - NUMBER_RANGE // 2 for each in carrier[1:])
    return [0, *HOST_QUESTIONS[kind.decode()](Signature.loads(signature).resolve(others, numbers))]


def _shapes_for(question: bytes, flat: list[int]) -> list[Sequence[int]]:
    kind, _, signature = question.partition(b" ")
    if kind == b"shapes":
        return [_answer_as_a_shape(signature, list(split_shapes(flat)))]
    if answer := HOST_QUESTIONS.get(kind.decode()):  # the carried numbers follow the shapes
        asked, rest = Signature.loads(signature), iter(flat)
        shapes = [tuple(iter(rest.__next__, END_OF_SHAPE)) for dtype in asked.dtypes if dtype]
        return [answer(asked.resolve(shapes, tuple(rest)))]
    return [to_mindspore(spec.shape) for spec in Signature.loads(question).infer(list(split_shapes(flat)))]


def _answer(question: bytes, shapes: Any, count: int, reply: Any, answer: int) -> None:
    try:
        written = _shapes_for(question, shapes[:count])
        flat = [number for shape in written for number in (len(shape), *shape)]
        reply(answer, (ctypes.c_int64 * len(flat))(*flat), len(flat), None)
    except Exception as error:  # ctypes would print it and carry on
        reply(answer, None, 0, str(error).encode())


# A dynamic graph asks only C++ for shapes. Ours asks back here, so that the declaration stays the one source.
SHAPE_ORACLE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, _Integers, ctypes.c_int64, _Reply, ctypes.c_void_p)(_answer)
