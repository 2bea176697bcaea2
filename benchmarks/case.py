"""What a family of operators hands to the contenders."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}

Function = Callable[..., object]


@dataclass(frozen=True)
class Case:
    """One operator at one size.

    Attributes:
        operator, size: The labels of its rows.
        inputs: Makes the arguments. Each contender casts the floating-point ones to the dtype being measured.
        floats_moved, indices_moved: The elements that any implementation must read plus write. Indices are int32.
        formulations: For each library, the named ways to compute the result from the arguments.
        overwrites_first: Whether the first argument is written in place, and so must be a Parameter.
    """

    operator: str
    size: str
    inputs: Callable[[], tuple[np.ndarray, ...]]
    floats_moved: int
    formulations: Mapping[str, Mapping[str, Function]]
    indices_moved: int = 0
    overwrites_first: bool = False

    def bytes_moved(self, dtype: str) -> int:
        return self.floats_moved * ITEM_BYTES[dtype] + self.indices_moved * 4


def uniform(*shapes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Seeded values in [-0.5, 0.5), one array for each shape."""
    return tuple(_uniform(shape, seed) for seed, shape in enumerate(shapes))


@functools.lru_cache(4)
def _uniform(shape: tuple[int, ...], seed: int) -> np.ndarray:
    array = np.random.default_rng((seed, *shape)).random(shape, np.float32)
    array -= 0.5
    return array
