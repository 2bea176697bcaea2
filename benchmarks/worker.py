"""Measures in a child process, and replaces it when it has grown: MindSpore never frees a graph's memory."""

import functools
import multiprocessing.util
import resource
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import mindspore as ms
import numpy as np

from .case import Case
from .config import Config
from .contenders import CONTENDERS, pytorch
from .measure import Row, measure

MOST_KIB = 6 << 20


class Worker:
    def __init__(self, config: Config, contenders: Sequence[str]) -> None:
        self._config, self._contenders = config, contenders
        self._process: ProcessPoolExecutor | None = None

    def measure(self, scale: str, index: int, dtype: str) -> Row:
        """The row of `config.cases(scale)[index]`."""
        if self._process is None:
            self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (self._config,))
        row, peak_kib = self._process.submit(_measure, scale, index, dtype, self._contenders).result()
        if peak_kib > MOST_KIB:
            self.close()
        return row

    def close(self) -> None:
        if self._process is not None:
            self._process.shutdown()
            self._process = None


_config: Config


def _start(config: Config) -> None:
    global _config
    _config = config
    ms.set_device("CPU")
    # A child joins its own children before it runs exit handlers, so PyTorch's must be stopped ahead of that.
    multiprocessing.util.Finalize(None, pytorch.stop, exitpriority=100)


@functools.lru_cache(1)
def _case_and_inputs(scale: str, index: int) -> tuple[Case, Sequence[np.ndarray]]:
    case = _config.cases(scale)[index]
    return case, case.inputs()


def _measure(scale: str, index: int, dtype: str, contenders: Sequence[str]) -> tuple[Row, int]:
    row = measure(*_case_and_inputs(scale, index), dtype, {name: CONTENDERS[name] for name in contenders}, _config)
    return row, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
