"""The memory limit: a copy that reads plus writes as many bytes as the operator must, on as many threads."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ms_ops.backends.native import cpu_library

from ..case import Case
from .entry import Entry

IS_X86 = platform.machine() == "x86_64"
METHODS = ("memmove", "stream", "movsb") if IS_X86 else ("memmove",)
PAGE = 4096
RESERVED_BYTES = 1 << 30


def copies(case: Case, inputs: Sequence[np.ndarray], dtype: str) -> list[Entry]:
    size = case.bytes_moved(dtype) // 2
    stride = (size // PAGE + 1) * PAGE
    buffers = _buffers(max(len(METHODS) * stride, RESERVED_BYTES))
    threads = cpu_library().MsOpsThreadCount()
    entries = []
    for index, method in enumerate(METHODS):
        # Each method has memory of its own. Otherwise it would find in the cache what the last one had just read.
        source, target = (buffer[index * stride :][:size] for buffer in buffers)
        source.fill(1)
        target.fill(1)
        entries.append(Entry(method, functools.partial(copy, method, target, source, threads), None))
    return entries


def aligned_buffer(size: int) -> np.ndarray:
    padded = np.empty(size + PAGE, np.uint8)
    return padded[-padded.ctypes.data % PAGE :][:size]


def copy(method: str, target: np.ndarray, source: np.ndarray, threads: int) -> None:
    _library()[f"copy_{method}"](
        ctypes.c_void_p(target.ctypes.data),
        ctypes.c_void_p(source.ctypes.data),
        ctypes.c_size_t(source.size),
        ctypes.c_size_t(threads),
    )


@functools.lru_cache(1)
def _buffers(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Shared by all rows, because faulting in fresh pages takes longer than the copies. Unwritten pages are free."""
    return aligned_buffer(size), aligned_buffer(size)


@functools.cache
def _library() -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", *(["-march=native"] if IS_X86 else [])]
    with tempfile.TemporaryDirectory() as directory:
        built = f"{directory}/memory_copy.so"
        subprocess.run([*compiler, *flags, str(Path(__file__).with_suffix(".cc")), "-o", built], check=True)
        return ctypes.CDLL(built)
