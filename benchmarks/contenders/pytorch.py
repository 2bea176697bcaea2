"""PyTorch, eager and compiled. It has a process of its own, so that its allocator's settings touch nothing else."""

import functools
import importlib.metadata
import importlib.util
import multiprocessing
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from ms_ops._runtime.native import cpu_library

from ..case import Case
from ..pytorch import worker
from .entry import Entry, Unavailable

MISSING = "PyTorch is not installed (it is in the extra 'bench')"
# OpenMP's threads spin for longer than MindSpore's before they sleep.
SETTLE_SECONDS = 0.01


def version() -> str | None:
    return importlib.metadata.version("torch") if importlib.util.find_spec("torch") else None


def entries(case: Case, inputs: Sequence[np.ndarray], dtype: str, *, compiled: bool) -> list[Entry]:
    if version() is None:
        raise Unavailable(MISSING)
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.npy") for index in range(len(inputs))]
        for path, array in zip(paths, inputs, strict=True):
            np.save(path, array)
        results = _process().submit(worker.prepare, case.in_torch, paths, dtype, compiled).result()
    return [Entry(name, functools.partial(_seconds, compiled, name), result) for name, result in results.items()]


def stop() -> None:
    if _process.cache_info().currsize:
        _process().shutdown()


def _seconds(compiled: bool, name: str) -> float:
    seconds = _process().submit(worker.seconds, compiled, name).result()
    time.sleep(SETTLE_SECONDS)
    return seconds


@functools.cache
def _process() -> ProcessPoolExecutor:
    threads = cpu_library().MsOpsThreadCount()
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), worker.start, (threads,))
