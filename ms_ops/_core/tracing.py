"""Ints that note what is done with them, so that the launcher can repeat a call's checks for other sizes."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

_INT64 = range(-(2**63), 2**63)


class Code(enum.IntEnum):
    """As in custom_kernels/launcher/program.h. A comparison states what was found, and must hold again."""

    CONSTANT = 0
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    MODULO = enum.auto()
    EQUAL = enum.auto()
    UNEQUAL = enum.auto()
    LESS = enum.auto()
    NOT_LESS = enum.auto()


class Instruction(NamedTuple):
    code: Code
    left: int  # a register, or the value of a constant
    right: int


class Untraceable(Exception):
    """The plan can serve only the very sizes for which it is made."""


class Trace:
    """The registers start as the `given` numbers, and each instruction adds one."""

    def __init__(self, given: Iterable[int]) -> None:
        self.given = [TracedInt(self, register, value) for register, value in enumerate(given)]
        self.instructions: dict[Instruction, int] = {}
        self.exported: dict[int, int] = {}
        self._limit = 2000 + 40 * len(self.given)  # `size in range(2**40)` would compare with every item

    def note(self, code: Code, left: int, right: int = 0) -> int:
        if code is not Code.CONSTANT and len(self.instructions) > self._limit:
            raise Untraceable
        return self.instructions.setdefault(Instruction(code, left, right), len(self.given) + len(self.instructions))

    def register(self, number: int | TracedInt) -> int:
        if isinstance(number, TracedInt) and number.trace is self:
            return number.register
        if int(number) not in _INT64:
            raise Untraceable
        return self.note(Code.CONSTANT, int(number))

    def export(self, number: int | TracedInt) -> int:
        """Its place among the numbers that the launcher works out for each call."""
        return self.exported.setdefault(self.register(number), len(self.exported))


def _value(number: Any) -> Any:
    return number.value if isinstance(number, TracedInt) else number


def _pinning(function: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[[TracedInt, Any], Any]:
    def method(self: TracedInt, other: Any) -> Any:
        return function(other, int(self)) if swapped else function(int(self), other)

    return method


def _arithmetic(code: Code, function: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[..., Any]:
    def method(self: TracedInt, other: Any) -> Any:
        if not isinstance(other, int):
            return _pinning(function, swapped)(self, other)
        (left, right), trace = (other, self) if swapped else (self, other), self.trace
        if (value := function(_value(left), _value(right))) not in _INT64:
            raise Untraceable
        return TracedInt(trace, trace.note(code, trace.register(left), trace.register(right)), value)

    return method


def _comparison(function: Callable[[Any, Any], bool], if_true: Code, if_false: Code, swapped: bool = False) -> Any:
    def method(self: TracedInt, other: Any) -> Any:
        if other is None or isinstance(other, (str, tuple)):
            return NotImplemented
        if isinstance(other, float) and math.isinf(other) or type(other) is int and other not in _INT64:
            return function(self.value, other)  # the same for every value of a register
        if not isinstance(other, int):
            return function(int(self), other)
        answer, registers = function(self.value, _value(other)), (self.register, self.trace.register(other))
        self.trace.note(if_true if answer else if_false, *(reversed(registers) if swapped else registers))
        return answer

    return method


class TracedInt:
    """No subclass of int, whose value C code would read unseen. Any use that is not traced pins it to its value."""

    __slots__ = ("register", "trace", "value")

    def __init__(self, trace: Trace, register: int, value: int) -> None:
        self.trace, self.register, self.value = trace, register, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        """So that `isinstance(size, int)` takes the branch that it takes for a real size."""
        return int

    def __index__(self) -> int:
        self.trace.note(Code.EQUAL, self.register, self.trace.register(self.value))
        return self.value

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, specification: str) -> str:
        return format(int(self), specification)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    __add__, __radd__ = (_arithmetic(Code.ADD, operator.add, each) for each in (False, True))
    __sub__, __rsub__ = (_arithmetic(Code.SUBTRACT, operator.sub, each) for each in (False, True))
    __mul__, __rmul__ = (_arithmetic(Code.MULTIPLY, operator.mul, each) for each in (False, True))
    __floordiv__, __rfloordiv__ = (_arithmetic(Code.DIVIDE, operator.floordiv, each) for each in (False, True))
    __mod__, __rmod__ = (_arithmetic(Code.MODULO, operator.mod, each) for each in (False, True))
    __truediv__, __rtruediv__ = (_pinning(operator.truediv, each) for each in (False, True))
    __eq__ = _comparison(operator.eq, Code.EQUAL, Code.UNEQUAL)
    __ne__ = _comparison(operator.ne, Code.UNEQUAL, Code.EQUAL)
    __lt__ = _comparison(operator.lt, Code.LESS, Code.NOT_LESS)
    __ge__ = _comparison(operator.ge, Code.NOT_LESS, Code.LESS)
    __gt__ = _comparison(operator.gt, Code.LESS, Code.NOT_LESS, swapped=True)
    __le__ = _comparison(operator.le, Code.NOT_LESS, Code.LESS, swapped=True)


def map_ints(function: Callable[[Any], object], value: Any) -> Any:
    """Applies it to each int in nested tuples and lists. A bool is none."""
    if type(value) in (tuple, list):
        return type(value)([map_ints(function, each) for each in value])
    return function(value) if type(value) in (int, TracedInt) else value


def untraced(value: Any) -> Any:
    """The values that the ints have now. It pins nothing, so it must decide nothing."""
    return map_ints(_value, value)


def is_plain(value: object) -> bool:
    """Whether every traced int in it is where `map_ints` finds it."""
    if isinstance(value, (tuple, list)):
        return type(value) in (tuple, list) and all(map(is_plain, value))
    return value is None or isinstance(value, (int, float, str))
