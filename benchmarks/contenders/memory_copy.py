"""The memory limit: a copy that reads plus writes as many bytes as the operator must, on as many threads."""

import atexit
import ctypes
import dataclasses
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ms_ops._runtime.native import cpu_library

from ..case import Case, Function
from .compiled import compile_entry, in_pool
from .entry import Entry, timed

IS_X86 = platform.machine() == "x86_64"
METHODS = ("memmove", "stream", "prefetch", "movsb") if IS_X86 else ("memmove",)
PAGE = 4096
RESERVED_BYTES = 1 << 30


def compiled_copies(case: Case, inputs: Sequence[np.ndarray], dtype: str) -> list[Entry]:
    """The copy as an operator under jit: it has the launch, the memory pool and the pages that every operator has."""
    source = np.ones(case.bytes_moved(dtype) // 2, np.uint8)
    # Each method has a source of its own. Otherwise it would find in the cache what the last one had just read.
    entries = [compile_entry(method, operator(method), [in_pool(source), _threads()]) for method in METHODS]
    return [dataclasses.replace(entry, result=None) for entry in entries]


def compiled_read(case: Case, inputs: Sequence[np.ndarray], dtype: str) -> list[Entry]:
    """Reads as many bytes as the copy reads plus writes: the limit for an operator that writes little."""
    source = in_pool(np.ones(case.bytes_moved(dtype), np.uint8))
    return [dataclasses.replace(compile_entry("prefetch", reader(), [source, _threads()]), result=None)]


def _threads() -> Tensor:
    return in_pool(np.array([cpu_library().MsOpsThreadCount()], np.int64))


def bare_copies(case: Case, inputs: Sequence[np.ndarray], dtype: str) -> list[Entry]:
    """The copy without MindSpore, between page-aligned NumPy arrays. NumPy asks for huge pages; MindSpore does not."""
    size = case.bytes_moved(dtype) // 2
    stride = (size // PAGE + 1) * PAGE
    buffers = _buffers(max(len(METHODS) * stride, RESERVED_BYTES))
    threads = cpu_library().MsOpsThreadCount()
    entries = []
    for index, method in enumerate(METHODS):
        source, target = (buffer[index * stride :][:size] for buffer in buffers)
        source.fill(1)
        target.fill(1)
        entries.append(Entry(method, timed(functools.partial(copy, method, target, source, threads)), None))
    return entries


def operator(method: str) -> Function:
    """Takes a vector of bytes and the thread count, and returns the copy."""
    return _called(ops.Custom(f"{_library_path()}:copy_{method}", lambda source, _: source, ms.uint8, "aot"))


def reader() -> Function:
    """Takes a vector of bytes and the thread count, and returns the XOR of the bytes."""
    return _called(ops.Custom(f"{_library_path()}:read_all", lambda source, _: (1,), ms.uint8, "aot"))


def _called(primitive: ops.Custom) -> Function:
    def run(source: Tensor, threads: Tensor) -> Tensor:
        return primitive(source, threads)

    return run


def aligned_buffer(size: int) -> np.ndarray:
    padded = np.empty(size + PAGE, np.uint8)
    return padded[-padded.ctypes.data % PAGE :][:size]


def copy(method: str, target: np.ndarray, source: np.ndarray, threads: int) -> None:
    count = ctypes.c_int64(threads)
    buffers = (ctypes.c_void_p * 3)(source.ctypes.data, ctypes.addressof(count), target.ctypes.data)
    shapes = ctypes.pointer(ctypes.pointer(ctypes.c_int64(source.size)))
    _library()[f"copy_{method}"](len(buffers), buffers, None, shapes, None, None, None)


@functools.lru_cache(1)
def _buffers(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Shared by all rows, because faulting in fresh pages takes longer than the copies. Unwritten pages are free."""
    return aligned_buffer(size), aligned_buffer(size)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(_library_path())


@functools.cache
def _library_path() -> str:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", *(["-march=native"] if IS_X86 else [])]
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    built = f"{directory}/memory_copy.so"
    subprocess.run([*compiler, *flags, str(Path(__file__).with_suffix(".cc")), "-o", built], check=True)
    return built
