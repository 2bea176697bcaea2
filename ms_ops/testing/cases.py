"""The vocabulary of `ms_ops/ops/<family>/cases.py`, which feeds `python -m ms_ops check`, our tests and the benchmark.

Such a module has `OPERATORS`, a list of `OperatorCases`; `benchmarks`, which yields `Benchmark`s for one entry of the
benchmark's sizes; and `TINY_BENCHMARK`, such an entry for tests. This module is not part of the public API.
"""

from __future__ import annotations

import importlib
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..library import FLOATS
from ._arrays import cast, is_float

Function = Callable[..., object]
Draw = Callable[[object], Any]  # hypothesis's: from a strategy to a value
ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
_PERIOD = 1_000_003  # A prime, so that the repeats fall on no axis.


def families() -> dict[str, ModuleType]:
    names = sorted(path.parent.name for path in Path(__file__).parents[1].glob("ops/*/cases.py"))
    return {name: importlib.import_module(f"ms_ops.ops.{name}.cases") for name in names}


def draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    if is_float(dtype):
        return cast(rng.standard_normal(shape), dtype)
    if np.dtype(dtype).kind == "c":
        return cast(rng.standard_normal(shape) + 1j * rng.standard_normal(shape), dtype)
    if dtype == "bool":
        return cast(rng.integers(0, 2, shape), dtype)
    # Too wide to survive a trip through a float, yet a sum of 128 does not overflow.
    limits = np.iinfo(dtype)
    shrink = 128 if limits.bits >= 32 else 1
    return np.asarray(rng.integers(limits.min // shrink, limits.max // shrink, shape, dtype=limits.dtype))


class Random:
    """A tensor of seeded random values, in the dtype under test unless it has its own."""

    def __init__(self, *shape: int, dtype: str | None = None) -> None:
        self.shape, self.dtype = shape, dtype

    def __repr__(self) -> str:
        return f"{self.dtype or ''}{list(self.shape)}"


def tensors_in(argument: object) -> list[Random | np.ndarray]:
    """The tensors that an argument holds: itself, the members of a list, or none for a setting."""
    members = argument if isinstance(argument, list | tuple) else [argument]
    return [member for member in members if isinstance(member, Random | np.ndarray)]


def map_tensors(function: Function, argument: object) -> object:
    if isinstance(argument, list | tuple) and tensors_in(argument):
        return type(argument)(map_tensors(function, member) for member in argument)
    return function(argument) if tensors_in(argument) else argument


def describe(arguments: Mapping[str, object]) -> str:
    def brief(tensor: Random | np.ndarray) -> Random:
        return tensor if isinstance(tensor, Random) else Random(*tensor.shape, dtype=tensor.dtype.name)

    return ", ".join(f"{name}={map_tensors(brief, value)!r}" for name, value in arguments.items())


class Sample:
    """The arguments of one call by name, tensors in the order of the signature. A NumPy array is a fixed tensor."""

    def __init__(self, **arguments: object) -> None:
        self.arguments = arguments

    def __repr__(self) -> str:
        return describe(self.arguments)

    def but(self, **changes: object) -> Sample:
        return Sample(**{**self.arguments, **changes})

    @property
    def sizes(self) -> list[int]:
        return [math.prod(tensor.shape) for value in self.arguments.values() for tensor in tensors_in(value)]

    def filled(self, dtype: str) -> dict[str, object]:
        rng = np.random.default_rng(zlib.crc32(repr(self).encode()))

        def fill(tensor: Random | np.ndarray) -> np.ndarray:
            return draw(rng, tensor.shape, tensor.dtype or dtype) if isinstance(tensor, Random) else tensor

        return {name: map_tensors(fill, value) for name, value in self.arguments.items()}


class Refusal:
    """Changes that spoil an operator's typical sample. The error must name the first argument changed."""

    def __init__(self, error: type[Exception], **changes: object) -> None:
        self.error, self.changes = error, changes
        self.argument, self.value = next(iter(changes.items()))

    def __repr__(self) -> str:
        return describe(self.changes)


class BadContent(NamedTuple):
    """`value`, written into the last element of a tensor, must raise an error that shows it."""

    sample: Sample
    argument: str
    value: int


class ExampleNames(NamedTuple):
    """How CANN's published examples spell an operator, its arguments (by our names) and its outputs."""

    op: str
    arguments: dict[str, str]
    outputs: tuple[str, ...]


class MachineCheck(NamedTuple):
    """What `python -m ms_ops check` runs. Sizes and dtype should suit every chip, so that CANN's own kernels run."""

    samples: Sequence[Sample]
    variant: str = ""  # follows the operator's name in the report
    dtype: str = "float32"
    large: bool = False  # It is at a size where CANN takes another path. The others also run in mixed precision.
    ascend_only: bool = False
    modes: Sequence[str] = ("eager", "jit")
    calls: int = 3
    gradients: Sequence[str] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class OperatorCases:
    """All that the generic tests know of one public function."""

    name: str
    signature: str
    reference: Function  # takes the function's arguments, with floats as float64 arrays, and returns what it does
    output_dtypes: tuple[str, ...]  # for each output, the argument whose dtype it has, or a dtype
    differentiable: tuple[str, ...]
    typical: Sample  # small, and with every optional tensor: the base of the refusals
    samples: list[Sample]
    empty_samples: list[Sample]
    large_samples: list[Sample]  # big enough to be shared among seven threads
    series: list[list[Sample]]  # Each is fed to one graph. Settings that vary within it are passed as `ms.mutable`.
    drawn: Callable[[Draw, ModuleType], Sample]  # a random sample, given hypothesis's `draw` and its `strategies`
    refusals: list[Refusal]
    aclnn: str | None
    examples: ExampleNames | None
    dtypes: tuple[str, ...] = FLOATS
    streamed_samples: Sequence[Sample] = ()  # over 32 MiB of traffic in 16 bits, where CPU kernels stream their stores
    bad_contents: Sequence[BadContent] = ()
    machine_checks: Sequence[MachineCheck] = ()  # A gradient function needs none: the backward pass runs it.
    cell: str | None = None
    overwrites: tuple[str, ...] = ()
    module: str = "ms_ops"

    def __repr__(self) -> str:
        return self.name

    @property
    def float_dtypes(self) -> tuple[str, ...]:
        return tuple(dtype for dtype in self.dtypes if dtype in FLOATS)

    @property
    def tensor_arguments(self) -> list[str]:
        return [name for name, value in self.typical.arguments.items() if tensors_in(value)]


class InTorch(NamedTuple):
    """Eager mode is fastest with few, large, in-place steps, and the compiler with plain ones that it can fuse."""

    eager: dict[str, Function]
    compiled: dict[str, Function] | None = None  # if they differ


@dataclass(frozen=True)
class Benchmark:
    """One operator at one size. `operator`, `variant` and `size` label its rows, and the first two identify it."""

    operator: str
    size: str
    inputs: Callable[[], tuple[np.ndarray, ...]]  # Each contender casts the floats to the dtype being measured.
    floats_moved: int  # the elements that any implementation must read plus write
    formulations: Mapping[str, Mapping[str, Function]]  # for each library, the named ways to compute the result
    in_torch: Callable[[], InTorch]  # It is pickled to PyTorch's process, and called there.
    variant: str = ""
    indices_moved: int = 0  # as int32
    overwrites_first: bool = False  # The first argument is written in place, and so must be a Parameter.

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.operator, self.variant, self.size)))

    def bytes_moved(self, dtype: str) -> int:
        return self.floats_moved * ITEM_BYTES[dtype] + self.indices_moved * 4


def uniform(*shapes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Seeded values in [-0.5, 0.5), one array for each shape."""

    def filled(seed: int, shape: tuple[int, ...]) -> np.ndarray:
        values = np.random.default_rng((seed, *shape)).random(min(math.prod(shape), _PERIOD), np.float32)
        return np.resize(values - np.float32(0.5), shape)

    return tuple(filled(seed, shape) for seed, shape in enumerate(shapes))
