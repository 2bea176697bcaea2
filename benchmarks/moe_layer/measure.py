"""Measures one contender. Each call needs a fresh process, which imports only that contender's library."""

import ctypes
import functools
import importlib
import re
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..pytorch.worker import M_MMAP_MAX, M_TRIM_THRESHOLD
from ..sampling import sample
from .problem import Size, inputs

# The module, its function that builds the layer, and that function's options.
CONTENDERS: dict[str, tuple[str, str, dict[str, bool]]] = {
    "ours": ("ours", "build", {"compiled": True}),
    "ours-eager": ("ours", "build", {"compiled": False}),
    "torch-loop": ("rivals", "loop", {"compiled": False}),
    "torch-grouped": ("rivals", "grouped", {}),
    "torch-compile": ("rivals", "loop", {"compiled": True}),
}


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    results: list[np.ndarray]


def _memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def measure(contender: str, size: Size, routing: str) -> Measurement:
    """The peak is that of the first step, above what the imports took, and so includes the weights."""
    module, function, options = CONTENDERS[contender]
    build = functools.partial(getattr(importlib.import_module(f"{__package__}.{module}"), function), **options)
    imported = _memory("VmRSS")
    layer = build(size, inputs(size, routing))
    outputs = layer.step()
    peak = _memory("VmHWM") - imported
    results = [sample(layer.read(each)) for each in outputs]
    del outputs

    # From here on freed memory stays with the process, as in MindSpore's pool, or page faults would slow PyTorch down.
    # Before, it would have raised PyTorch's peak.
    libc = ctypes.CDLL(None)
    if not (libc.mallopt(M_MMAP_MAX, 0) and libc.mallopt(M_TRIM_THRESHOLD, -1)):
        raise RuntimeError("the C library refused to keep freed memory")
    layer.step()
    seconds = []
    for _ in range(size.repeats):
        begin = time.perf_counter()
        layer.step()
        seconds.append(time.perf_counter() - begin)
    return Measurement(statistics.median_low(seconds), peak, results)
