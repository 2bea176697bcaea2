"""What a contender hands to the timer."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..case import Case
from ..warming import warm_up


@dataclass(frozen=True)
class Entry:
    """One formulation, compiled and warm.

    Attributes:
        seconds: Warms up, does the work once more, and returns how long that took.
        result: A `sample` of each output, or None for a yardstick that does not compute the operator.
    """

    formulation: str
    seconds: Callable[[], float]
    result: list[np.ndarray] | None


class Unavailable(Exception):
    """The contender cannot run this case; the message says why."""


# Takes a case, its inputs and a dtype.
Contender = Callable[[Case, Sequence[np.ndarray], str], list[Entry]]


def timed(work: Callable[[], object]) -> Callable[[], float]:
    """`work` must return only when it is finished."""

    def seconds() -> float:
        warm_up(work)
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return seconds
