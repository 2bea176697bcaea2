"""The vocabulary of the tables in `cases`."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from hypothesis.strategies import SearchStrategy

from tests_st.harness.arrays import FLOATS, draw


class Random:
    """A tensor of seeded random values, in the dtype under test unless it has its own."""

    def __init__(self, *shape, dtype=None):
        self.shape, self.dtype = shape, dtype

    def __repr__(self):
        return f"{self.dtype or ''}{list(self.shape)}"


def tensors_in(argument):
    """The tensors that an argument holds: itself, the members of a list, or none for a setting."""
    members = argument if isinstance(argument, list | tuple) else [argument]
    return [member for member in members if isinstance(member, Random | np.ndarray)]


def map_tensors(function, argument):
    if not tensors_in(argument):
        return argument
    if isinstance(argument, list | tuple):
        return type(argument)(map_tensors(function, member) for member in argument)
    return function(argument)


def describe(arguments):
    def brief(tensor):
        return tensor if isinstance(tensor, Random) else Random(*tensor.shape, dtype=tensor.dtype.name)

    return ", ".join(f"{name}={map_tensors(brief, value)!r}" for name, value in arguments.items())


class Sample:
    """The arguments of one call by name, tensors in the order of the signature. A NumPy array is a fixed tensor."""

    def __init__(self, **arguments):
        self.arguments = arguments

    def __repr__(self):
        return describe(self.arguments)

    def but(self, **changes):
        return Sample(**{**self.arguments, **changes})

    @property
    def sizes(self):
        return [math.prod(tensor.shape) for value in self.arguments.values() for tensor in tensors_in(value)]

    def filled(self, dtype):
        rng = np.random.default_rng(zlib.crc32(repr(self).encode()))

        def fill(tensor):
            return draw(rng, tensor.shape, tensor.dtype or dtype) if isinstance(tensor, Random) else tensor

        return {name: map_tensors(fill, value) for name, value in self.arguments.items()}


class Refusal:
    """Changes that spoil an operator's typical sample. The error must name the first argument changed."""

    def __init__(self, error, **changes):
        self.error, self.changes = error, changes
        self.argument, self.value = next(iter(changes.items()))

    def __repr__(self):
        return describe(self.changes)


@dataclass(frozen=True)
class BadContent:
    """`value`, written into the last element of a tensor, must raise an error that shows it."""

    sample: Sample
    argument: str
    value: int


@dataclass(frozen=True)
class ExampleNames:
    """How examples.json spells an operator, its arguments (by our names) and its outputs."""

    op: str
    arguments: dict[str, str]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Operator:
    """All that the generic suites know of one public function."""

    name: str
    signature: str
    # Takes the function's arguments, with floats as float64 arrays, and returns what the function returns.
    reference: Callable
    # Per output: the argument whose dtype it has, or a dtype.
    output_dtypes: tuple[str, ...]
    differentiable: tuple[str, ...]
    # Small, and with every optional tensor: the base of the refusals.
    typical: Sample
    samples: list[Sample]
    empty_samples: list[Sample]
    # Big enough to be shared among seven threads.
    large_samples: list[Sample]
    # Each series is fed to one compiled graph. Settings that vary within a series are passed as `ms.mutable`.
    series: list[list[Sample]]
    strategy: SearchStrategy
    refusals: list[Refusal]
    aclnn: str | None
    examples: ExampleNames | None
    dtypes: tuple[str, ...] = FLOATS
    # Over 32 MiB of traffic in a 16-bit dtype, where the CPU kernels change to streaming stores.
    streamed_samples: list[Sample] = field(default_factory=list)
    bad_contents: list[BadContent] = field(default_factory=list)
    cell: str | None = None
    overwrites: tuple[str, ...] = ()
    module: str = "ms_ops"

    def __repr__(self):
        return self.name

    @property
    def float_dtypes(self):
        return tuple(dtype for dtype in self.dtypes if dtype in FLOATS)

    @property
    def tensor_arguments(self):
        return [name for name, value in self.typical.arguments.items() if tensors_in(value)]
