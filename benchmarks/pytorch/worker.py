"""Prepares and times PyTorch's formulations. PyTorch is imported only by the process that calls these functions."""

import ctypes
import functools
import resource
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..sampling import sample
from ..warming import warm_up

if TYPE_CHECKING:  # MindSpore comes with the first recipe, once PyTorch has loaded its own OpenMP.
    from ms_ops.testing.cases import InTorch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
MOST_ATTEMPTS, FEW_FAULTS = 5, 256

_calls: dict[tuple[bool, str], Callable[[], Any]] = {}


def start(threads: int) -> None:
    # Freed memory stays with the process, as it does in MindSpore's pool. Page faults would otherwise dominate.
    libc = ctypes.CDLL(None)
    if not (libc.mallopt(M_MMAP_MAX, 0) and libc.mallopt(M_TRIM_THRESHOLD, -1)):
        raise RuntimeError("the C library refused to keep freed memory")
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)


def prepare(
    recipe: Callable[[], "InTorch"], paths: Sequence[Path], dtype: str, compiled: bool
) -> dict[str, list[np.ndarray]]:
    """Replaces the last case's calls of this kind, and returns a sample of each formulation's outputs."""
    import torch

    for key in [key for key in _calls if key[0] == compiled]:
        del _calls[key]
    if compiled:
        torch.compiler.reset()  # Past eight shapes of one function, it would stop compiling.
    mapped = [torch.from_numpy(np.load(path, mmap_mode="c")) for path in paths]
    tensors = [item.to(getattr(torch, dtype) if item.is_floating_point() else item.dtype, copy=True) for item in mapped]
    found = recipe()
    results = {}
    for name, function in (found.compiled if compiled and found.compiled else found.eager).items():
        function = torch.compile(function, dynamic=False, fullgraph=True) if compiled else function
        _calls[compiled, name] = functools.partial(function, *tensors)
        outputs = _calls[compiled, name]()
        results[name] = [
            sample((output.float() if output.is_floating_point() else output).numpy())
            for output in (outputs if isinstance(outputs, tuple) else (outputs,))
        ]
    return results


def seconds(compiled: bool, name: str) -> float:
    call = _calls[compiled, name]
    warm_up(call)
    # The heap may still grow in the first calls. Such a call times page faults, so it is made again.
    for _ in range(MOST_ATTEMPTS):
        faults, begin = _page_faults(), time.perf_counter()
        call()
        elapsed = time.perf_counter() - begin
        if _page_faults() - faults < FEW_FAULTS:
            break
    return elapsed


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
