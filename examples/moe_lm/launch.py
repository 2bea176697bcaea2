"""One process, or one rank of those that msrun started."""

import contextlib
import io
import os
from collections.abc import Iterator

from .config import ParallelConfig
from .settings import InputError


def runs_on_cards(parallel: ParallelConfig, single: bool, reference: bool) -> bool:
    """Whether this process is one of several ranks. Refuses a launch that does not fit the config."""
    ranks = int(os.environ.get("MS_WORKER_NUM", "1"))
    if single:
        if ranks > 1:
            raise InputError(f"--single is for one process, but msrun started {ranks}")
    elif ranks != parallel.cards:
        raise InputError(
            f"parallel.data x tensor x expert is {parallel.cards}, but the number of processes is {ranks}; "
            f"use msrun --worker_num={parallel.cards}, or --single without msrun"
        )
    elif reference and ranks > 1:
        raise InputError("--reference is not sharded; use it with --single, without msrun")
    return ranks > 1


@contextlib.contextmanager
def open_device(on_cards: bool, single: bool) -> Iterator[None]:
    """Join the other ranks, if there are any. Inside the block only rank 0 prints."""
    import mindspore as ms
    from mindspore import communication

    if single:
        ms.set_device("CPU")
    if on_cards:
        ms.set_device("Ascend")
        communication.init()
        # Every rank draws the same batches, and MindSpore cuts its part out of them.
        ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", full_batch=True)
    is_silent = on_cards and communication.get_rank() > 0
    with contextlib.redirect_stdout(io.StringIO()) if is_silent else contextlib.nullcontext():
        yield
