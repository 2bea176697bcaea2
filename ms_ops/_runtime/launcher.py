"""Loads the C++ launcher of eager calls, unless the user or the version of MindSpore rules it out."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.metadata
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType

from mindspore import Tensor, ops

from . import native
from .private_capture import is_tracing
from .values import Plan

VARIABLE, LAUNCHER, FALLBACK = "MS_OPS_EAGER", "launcher", "custom"


def problem() -> str:
    """Why the launcher cannot be loaded, if it cannot. It relies on the layout of MindSpore's classes."""
    record = native.LIBRARY_DIRECTORY / "launcher_built_against.txt"
    if not record.exists():
        raise RuntimeError(f"ms_ops is not built: {record} is missing. Run `pip install -e .` in the checkout.")
    built, installed = record.read_text(), importlib.metadata.version("mindspore")
    return "" if built == installed else f"ms_ops was built against MindSpore {built}, but {installed} is installed"


def _first_choice() -> str:
    wanted = os.environ.get(VARIABLE, "").strip().lower() or LAUNCHER
    if wanted not in (LAUNCHER, FALLBACK):
        raise ValueError(f"ms_ops: {VARIABLE} must be {LAUNCHER!r} or {FALLBACK!r}, got {os.environ[VARIABLE]!r}")
    if wanted == LAUNCHER and (reason := problem()):
        warnings.warn(
            f"{reason}. So eager calls go through ops.Custom, which is much slower and keeps memory for every shape. "
            f"Install ms_ops again with `pip install --no-build-isolation`, or set {VARIABLE}={FALLBACK}.",
            RuntimeWarning,
            stacklevel=2,
        )
        return FALLBACK
    return wanted


chosen = _first_choice()


@contextlib.contextmanager
def choosing(choice: str) -> Iterator[None]:
    global chosen
    before, chosen = chosen, choice
    try:
        yield
    finally:
        chosen = before


def is_in_use() -> bool:
    """`jit(capture_mode="trace")` would not see its calls."""
    return chosen == LAUNCHER and not is_tracing()


@functools.cache
def _extension() -> ModuleType:
    return importlib.import_module("ms_ops._lib.launcher")


class Reshape(ops.Reshape):
    """MindSpore takes a primitive's name from its class."""

    def __call__(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return _extension().reshape(tensor, shape) if is_in_use() else super().__call__(tensor, shape)


# As `ops.reshape`, but an operator that takes its result need not wait for MindSpore's queue.
reshape: Callable[[Tensor, Sequence[int | None]], Tensor] = Reshape()


def new(plan: Callable[..., object], prepare: Callable[..., object], is_variable: list[bool]) -> Plan:
    """A function of an operator's tensors and settings, which runs the plan that fits them.

    Args:
        plan: Makes a `LaunchPlan` if none fits. It takes whether the plan will be kept, and then the arguments.
        prepare: Replaces arguments that C++ cannot read, as far as it can.
        is_variable: For each setting, whether one plan should serve many of its values.
    """
    return _extension().new_launcher(plan, prepare, is_variable)
