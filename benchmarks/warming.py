"""What precedes each timed call, in every contender's process."""

import time
from collections.abc import Callable

# After a pause, a virtual machine wakes threads on one core, and takes a scheduler tick or two to spread them.
WARM_UP_SECONDS = 0.012


def warm_up(work: Callable[[], object]) -> None:
    end = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < end:
        work()
