"""Answers MindSpore's questions about a primitive's outputs, at compile time and while a dynamic graph runs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence

from .._core.call import Call, Shape
from .._core.identity import Identity, derived_shape

UNKNOWN_SIZE, UNKNOWN_RANK = -1, -2  # as MindSpore writes them
END_OF_SHAPE = -1
NUMBER_RANGE = 2**62  # A number that travels as a size is taken modulo this, because no size is negative.


def from_mindspore(shape: Sequence[int]) -> Shape | None:
    return None if UNKNOWN_RANK in shape else tuple(None if size == UNKNOWN_SIZE else size for size in shape)


def to_mindspore(shape: Shape | None) -> list[int]:
    return [UNKNOWN_RANK] if shape is None else [UNKNOWN_SIZE if size is None else size for size in shape]


def _answer_to(question: str, call: Call) -> Sequence[int]:
    """What a running graph can ask about a call, beside having it checked."""
    if question == "outputs":
        return [size or 0 for name in call.outputs for size in call.shape(name)]
    if question == "inputs":  # each at its highest rank
        sizes: list[int | None] = []
        for each in (each for each in call.declared_inputs if each.name in call.inputs):
            shape = call.shape(each.name)
            ones = (1,) * (each.ranks[-1] - len(shape))
            sizes += shape + ones if each.pads_at == "end" else ones + shape
        return [size or 0 for size in sizes]
    length = 3 if question == "carrier" else int(question.removeprefix("derived"))  # "carrier" is of version 1
    return (*derived_shape(call), *[0] * length)[:length]


def split_shapes(flat: Sequence[int]) -> Iterator[Shape | None]:
    """Reads shapes that are written one after the other, each behind its rank."""
    start = 0
    while start < len(flat):
        end = start + 1 + flat[start]
        yield from_mindspore(flat[start + 1 : end])
        start = end


_Integers = ctypes.POINTER(ctypes.c_int64)
_Reply = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _Integers, ctypes.c_int64, ctypes.c_char_p)


def _answer_as_a_shape(asked: str, shapes: list[Shape | None]) -> list[int]:
    """For a check on a card. The first shape holds the variables behind a 0, as the result does the answer."""
    question, length, identity = asked.split(" ", 2)
    variables, *others = shapes
    if variables is None or any(each is None or None in each for each in shapes):
        return [UNKNOWN_SIZE] * (1 + int(length))
    numbers = [((each or 0) + NUMBER_RANGE // 2) % NUMBER_RANGE - NUMBER_RANGE // 2 for each in variables[1:]]
    return [0, *_answer_to(question, Identity.loads(identity).call(others, numbers))]


def _shapes_for(text: str, flat: list[int]) -> list[Sequence[int]]:
    if text.startswith("["):  # an identity alone asks for its primitive's outputs
        return [to_mindspore(spec.shape) for spec in Identity.loads(text).infer(list(split_shapes(flat)))]
    question, _, rest = text.partition(" ")
    if question == "shapes":
        return [_answer_as_a_shape(rest, list(split_shapes(flat)))]
    identity, numbers = Identity.loads(rest), iter(flat)  # the variables follow the shapes
    shapes = [tuple(iter(numbers.__next__, END_OF_SHAPE)) for _ in range(identity.tensor_count)]
    return [_answer_to(question, identity.call(shapes, list(numbers)))]


def _answer(question: bytes, shapes: list[int], count: int, reply: Callable[..., None], answer: int) -> None:
    try:
        written = _shapes_for(question.decode(), shapes[:count])
        flat = [number for shape in written for number in (len(shape), *shape)]
        reply(answer, (ctypes.c_int64 * len(flat))(*flat), len(flat), None)
    except Exception as error:  # ctypes would print it and carry on
        reply(answer, None, 0, str(error).encode())


# A dynamic graph asks only C++ for shapes. Ours asks back here, so that the declaration stays the one source.
SHAPE_ORACLE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, _Integers, ctypes.c_int64, _Reply, ctypes.c_void_p)(_answer)
