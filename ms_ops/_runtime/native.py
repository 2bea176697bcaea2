"""Loads the libraries that were compiled at install time."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

from . import inference

LIBRARY_DIRECTORY = Path(__file__).resolve().parent.parent / "_lib"


def library_path(name: str) -> str:
    return str(LIBRARY_DIRECTORY / f"libms_ops_{name}.so")


@functools.cache
def load(name: str) -> ctypes.CDLL:
    path = library_path(name)
    if not Path(path).exists():
        raise RuntimeError(f"ms_ops is not built: {path} is missing. Run `pip install -e .` in the checkout.")
    if ":" in path:
        raise RuntimeError(f"MindSpore cannot load a kernel from a path with a colon in it: {path}")
    library = ctypes.CDLL(path)
    library.MsOpsSetShapeOracle(inference.SHAPE_ORACLE)
    return library


@functools.cache
def cpu_library() -> ctypes.CDLL:
    library = load("cpu")
    library.MsOpsInstructionSet.restype = library.MsOpsConfigError.restype = ctypes.c_char_p
    if problem := library.MsOpsConfigError():
        raise ValueError(f"ms_ops: {problem.decode(errors='replace')}")
    return library


def kernel_interface(library: str | None, name: str) -> str:
    """What a CPU kernel takes and gives, such as "x, probs? -> y; mode". Our own kernels have no `library`."""
    ask = load("cpu").MsOpsKernelInterface
    ask.restype = ctypes.c_char_p
    answer: str = ask(library and os.fsencode(library), name.encode()).decode(errors="replace")
    if answer.startswith("!"):
        raise ValueError(answer[1:])
    return answer
