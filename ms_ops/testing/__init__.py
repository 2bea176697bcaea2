"""Tests a declared operator, ours or anyone's, on the current device. It needs no cluster and no test framework."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import mindspore as ms
import numpy as np

from .._core.call import Call, NotATensor, TensorSpec, resolve
from .._core.registry import OWN_NAMESPACE, declaration_of
from .._core.schema import Declaration, Function
from .._core.settings import parse_settings
from .._runtime.dispatch import flat_arguments
from ._arrays import dtype_of, offset, strided, transposed
from ._program import Arrays, Program
from ._splits import check_split, splittable
from ._trial import Problem, Trial, errors_as_problems

__all__ = ["check_operator", "CHECKS"]

_COMPILER_FIX = "The body, the backward function and the detours must be code that MindSpore's compiler can read."
# Each check, and the likely fix for an error that it raises.
_FIXES = {
    "eager": "`library.explain` says whether a kernel, a detour or the body ran. If none raised, see the backward.",
    "splits": "",
    "views": "The body and the backward function must not count on contiguous inputs.",
    "jit": _COMPILER_FIX,
    "graph": _COMPILER_FIX,
    "dynamic shapes": "Sizes are unknown while this graph compiles, so rules, checks and bodies must do without them.",
}
CHECKS = tuple(_FIXES)


def check_operator(
    operator: Function,
    samples: Sequence[Mapping[str, object]],
    reference: Function | None = None,
    *,
    checks: Collection[str] = CHECKS,
    gradients: Collection[str] | None = None,
    tolerance: float | None = None,
    calls: int = 2,
    cast_to: str | None = None,
) -> None:
    """Checks an operator's values, dtypes, shapes and gradients in every mode, and every split that its rule allows.

    It also checks that no input changes, and that one call leaves nothing stale for the next. For a split, the ranks
    take turns in this process. MindSpore's mode is left as it was.

    Args:
        operator: What `library.operator` returned.
        samples: The arguments of each call by name: NumPy arrays or Tensors, lists of them, and settings. Keep them
            small, as finite differences take two evaluations for each element of an input of up to 1024.
        reference: The right answer in NumPy. It takes a sample's arguments, with floats as float64, and returns what
            the operator does. By default the body is believed, and so is its gradient. Ours bring their own.
        checks: Some of "eager", "splits", "views", "jit", "graph" and "dynamic shapes".
        gradients: The inputs whose gradients are checked. By default, all that are floats.
        tolerance: The error allowed, relative to an element plus the root mean square of its tensor. By default that
            of the call's coarsest dtype: 1e-6 for float64, 1e-4 for float32, 5e-3 for float16, 4e-2 for bfloat16.
        calls: How often each mode runs a sample. Later calls roll its values along every axis, so pass 1 if their
            order matters, as in a triangular matrix.
        cast_to: Runs the modes inside a Cell that `to_float` has cast to this dtype, such as "float16".

    Returns:
        None. A `UserWarning` names any dimension that may be split, but not at the sizes of any sample.

    Raises:
        AssertionError: For the first check that fails. The message names it, the sample and the likely fix.
        TypeError: If `operator` is not declared, or refuses a sample.
        ValueError: If it refuses a sample, or another argument is out of range.

    Examples:
        >>> import numpy as np, ms_ops
        >>> from ms_ops import testing
        >>> sample = {"tensors": [np.arange(4, dtype=np.float32), np.ones(4, np.float32)]}
        >>> testing.check_operator(ms_ops.add_n, [sample], reference=lambda tensors: sum(tensors))
        >>> try:
        ...     testing.check_operator(ms_ops.add_n, [sample], reference=lambda tensors: tensors[0])
        ... except AssertionError as error:
        ...     print(str(error).splitlines()[0])
        ms_ops::add_n fails the check 'eager' on samples[0] (tensors[0]=float32[4], tensors[1]=float32[4]):
    """
    if isinstance(operator, ms.nn.Cell):
        raise TypeError("check_operator: operator must be an operator's function, got a Cell")
    declaration = declaration_of(operator, "check_operator")
    _refuse_others("checks", checks, CHECKS)
    _refuse_others("gradients", gradients or (), [each.name for each in declaration.inputs])
    _refuse_others("cast_to", [cast_to], [None, "float16", "bfloat16", "float32"])
    samples = [] if isinstance(samples, Mapping) else list(samples)
    if not samples or not checks or calls < 1:
        raise ValueError("check_operator: it needs a list of at least one sample, at least one check, and calls >= 1")
    if reference is None and declaration.name.startswith(OWN_NAMESPACE):  # whose bodies are written for Ascend
        from .cases import families  # only now, to keep `import ms_ops` quick

        tables = (table for family in families().values() for table in family.OPERATORS)
        reference = next((each.reference for each in tables if OWN_NAMESPACE + each.name == declaration.name), None)
    trials = [
        Trial(operator, *_read(declaration, each), each, reference, gradients, tolerance, cast_to) for each in samples
    ]
    was_split: dict[str, bool] = {}
    graphs: dict[str, Program] = {}
    for check in (each for each in CHECKS if each in checks):
        for number, trial in enumerate(trials):
            with _mode(check), _reported(check, number, trial), errors_as_problems(_FIXES[check]):
                if check == "splits":
                    for dim in splittable(trial.call):
                        was_split[dim] = check_split(trial, dim) or was_split.get(dim, False)
                elif check == "views":
                    for view in (transposed, strided, offset):
                        trial.run(trial.program(check), 1, view)
                elif check == "dynamic shapes":  # Samples that differ only in their sizes share a graph.
                    trial.run(graphs.setdefault(_apart_from_sizes(trial), trial.program(check)), calls)
                else:
                    trial.run(trial.program(check), calls)
    if whole := [dim for dim, done in was_split.items() if not done]:
        problem = f"no sample's sizes let {', '.join(map(repr, whole))} be split, so that is unchecked"
        warnings.warn(f"{declaration.name}: {problem}. Add a sample in which it is a multiple of 4.", stacklevel=2)


def _refuse_others(argument: str, given: Collection[object], allowed: Sequence[object]) -> None:
    if isinstance(given, str) or any(each not in allowed for each in given):
        raise ValueError(f"check_operator: {argument} must be among {list(allowed)}, got {given!r}")


def _read(operator: Declaration, sample: Mapping[str, object]) -> tuple[Call, Arrays, dict[str, object]]:
    """Raises what the operator would for these arguments."""
    try:
        members, values = flat_arguments(operator, (), sample)
    except TypeError as error:
        raise TypeError(f"check_operator: a sample does not suit {error}") from None
    arrays = [np.array(each.asnumpy()) if isinstance(each, ms.Tensor) else each for each in members]
    arrays = [np.asarray(each) if isinstance(each, np.generic) else each for each in arrays]
    specs = [
        TensorSpec(dtype_of(each), each.shape)
        if isinstance(each, np.ndarray)
        else (None if each is None else NotATensor(type(each).__name__))
        for each in arrays
    ]
    settings = {each.name: value for each, value in zip(operator.settings, values, strict=True)}
    call = resolve(operator, specs, parse_settings(operator, values))
    pairs = zip(call.declared_inputs, arrays, strict=True)
    return call, {each.name: array for each, array in pairs if isinstance(array, np.ndarray)}, settings


def _apart_from_sizes(trial: Trial) -> str:
    call = trial.call
    shapes = {name: each.shape if name in call.written else each.ndim for name, each in trial.arrays.items()}
    return repr((call.settings, shapes, [spec.dtype for spec in call.inputs.values()]))


@contextmanager
def _mode(check: str) -> Iterator[None]:
    before = ms.get_context("mode")
    ms.set_context(mode=ms.GRAPH_MODE if check in ("graph", "dynamic shapes") else ms.PYNATIVE_MODE)
    try:
        yield
    finally:
        ms.set_context(mode=before)


@contextmanager
def _reported(check: str, number: int, trial: Trial) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        words = [f"{name}={dtype_of(array)}{list(array.shape)}" for name, array in trial.arrays.items()]
        words += [f"{name}={value!r}" for name, value in trial.settings.items() if name in trial.given]
        subject = f"{trial.call.operator.name} fails the check {check!r} on samples[{number}] ({', '.join(words)})"
        raise AssertionError(f"{subject}:\n{problem}\nLikely fix: {problem.fix}") from problem
