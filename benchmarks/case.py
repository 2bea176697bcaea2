"""What a family of operators hands to the contenders."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
SAMPLE_SIZE = 100_000
PERIOD = 1_000_003  # A prime, so that the repeats fall on no axis.

Function = Callable[..., object]


@dataclass(frozen=True)
class Case:
    """One operator at one size.

    Attributes:
        operator, variant, size: The labels of its rows. The first two identify it at any size.
        inputs: Makes the arguments. Each contender casts the floating-point ones to the dtype being measured.
        floats_moved, indices_moved: The elements that any implementation must read plus write. Indices are int32.
        formulations: For each library, the named ways to compute the result from the arguments.
        in_torch: The name of a function in pytorch/formulations.py, and then its arguments.
        overwrites_first: Whether the first argument is written in place, and so must be a Parameter.
    """

    operator: str
    size: str
    inputs: Callable[[], tuple[np.ndarray, ...]]
    floats_moved: int
    formulations: Mapping[str, Mapping[str, Function]]
    in_torch: tuple[object, ...]
    variant: str = ""
    indices_moved: int = 0
    overwrites_first: bool = False

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.operator, self.variant, self.size)))

    def bytes_moved(self, dtype: str) -> int:
        return self.floats_moved * ITEM_BYTES[dtype] + self.indices_moved * 4


def uniform(*shapes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Seeded values in [-0.5, 0.5), one array for each shape."""
    return tuple(_uniform(shape, seed) for seed, shape in enumerate(shapes))


def _uniform(shape: tuple[int, ...], seed: int) -> np.ndarray:
    values = np.random.default_rng((seed, *shape)).random(min(math.prod(shape), PERIOD), np.float32)
    return np.resize(values - np.float32(0.5), shape)


def sample(output: np.ndarray) -> np.ndarray:
    """Evenly spaced elements. The stride is odd, so that it visits every column of a power-of-two width."""
    picked = output.ravel()[:: output.size // SAMPLE_SIZE | 1]
    return picked.astype(np.int64 if np.issubdtype(picked.dtype, np.integer) else np.float64)
