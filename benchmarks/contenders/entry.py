"""What a contender hands to the timer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..case import Case

SAMPLE_SIZE = 100_000


@dataclass(frozen=True)
class Entry:
    """One formulation, compiled and warm.

    Attributes:
        run: Does the work once, and returns only when it is finished.
        result: A `sample` of each output, or None for a yardstick that does not compute the operator.
    """

    formulation: str
    run: Callable[[], object]
    result: list[np.ndarray] | None


class Unavailable(Exception):
    """The contender cannot run this case; the message says why."""


# Takes a case, its inputs and a dtype.
Contender = Callable[[Case, Sequence[np.ndarray], str], list[Entry]]


def sample(output: np.ndarray) -> np.ndarray:
    """Evenly spaced elements. The stride is odd, so that it visits every column of a power-of-two width."""
    picked = output.ravel()[:: output.size // SAMPLE_SIZE | 1]
    return picked.astype(np.int64 if np.issubdtype(picked.dtype, np.integer) else np.float64)
