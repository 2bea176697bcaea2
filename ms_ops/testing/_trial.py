"""One sample of an operator: what it should give, and whether it does."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from mindspore import Tensor

from .._core.call import Call
from .._core.schema import Function, Steps
from .._runtime.private_api import wait_for_eager_calls
from ._arrays import cast, dtype_of, is_float, to_tensor, widen
from ._program import Arrays, Outcome, Program

# MindSpore's graphs hold a Python number as float32, even beside float64.
_TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "complex64": 1e-4, "float16": 5e-3, "bfloat16": 4e-2}
# A larger input gets one derivative, along a random direction, instead of one for each element.
_MOST_ELEMENTS_ONE_BY_ONE = 1024


class Problem(Exception):
    """What was found, as its message, and the likely `fix`."""

    def __init__(self, found: str, fix: str) -> None:
        super().__init__(found)
        self.fix = fix


@contextlib.contextmanager
def errors_as_problems(fix: str) -> Iterator[None]:
    try:
        yield
    except Problem:
        raise
    except Exception as error:
        with contextlib.suppress(Exception):  # Or the calls that are still queued would fail the next check.
            wait_for_eager_calls()
        raise Problem(f"{type(error).__name__}: {error}", fix) from error


def _brief(array: np.ndarray) -> str:
    return f"{array.shape} {np.array2string(array.ravel(), precision=4, threshold=16, edgeitems=6, max_line_width=999)}"


def _typical_size(array: np.ndarray) -> float:
    finite = np.abs(array[np.isfinite(array)])
    return float(np.linalg.norm(finite) / np.sqrt(max(finite.size, 1)))


def _flattened(result: object) -> list[np.ndarray]:
    if isinstance(result, (tuple, list)):
        return [array for each in result for array in _flattened(each)]
    return [] if result is None else [np.asarray(result)]


@dataclass
class Trial:
    """`given` names the arguments that the sample has, and `settings` holds them all as they were written."""

    operator: Function
    call: Call
    arrays: Arrays
    settings: Mapping[str, object]
    given: Collection[str]
    reference: Function | None
    gradients: Collection[str] | None
    tolerance: float | None
    cast_to: str | None

    def __post_init__(self) -> None:
        call = self.call
        self.steps = Steps(self.operator, call.operator.signature.parameters)
        has_gradient = not call.written and any(is_float(spec.dtype) for spec in call.outputs.values())
        chosen = [each for each in call.declared_inputs if self.gradients is None or each.parameter in self.gradients]
        floats = [name for name, spec in call.inputs.items() if has_gradient and is_float(spec.dtype)]
        self.sources = [each.name for each in chosen if each.name in floats]
        dtypes = [self.cast_to or "", *(spec.dtype for spec in (call.inputs | call.outputs).values())]
        coarsest = max(_TOLERANCES.get(dtype, 0.0) for dtype in dtypes)
        self.allowed_error = coarsest if self.tolerance is None else self.tolerance
        self.point = functools.cache(lambda number: Point(self, number))

    def program(self, mode: str) -> Program:
        return Program(self.call, self.steps, self.arrays, self.sources, mode, self.cast_to)

    def exact(self, arrays: Arrays) -> Arrays:
        """The right outputs for float64 inputs."""
        if self.reference is None:
            with errors_as_problems("The body does not run on this device. Mend it, or pass a reference."):
                return {name: widen(each) for name, each in self.run_body(arrays, None).outputs.items()}
        with errors_as_problems("The reference must take the sample's arguments, and return the operator's outputs."):
            results = _flattened(self._call_reference(self.reference, arrays))
            if len(results) != len(self.call.outputs):
                raise ValueError(f"the reference gave {len(results)} arrays for {', '.join(self.call.outputs)}")
        return dict(zip(self.call.outputs, map(widen, results), strict=True))

    def _call_reference(self, reference: Function, arrays: Arrays) -> object:
        named = dict(self.settings)
        for each in self.call.operator.inputs:
            members = [array.copy() for name, array in arrays.items() if name.partition("[")[0] == each.name]
            named[each.name] = (members if each.is_list else members[0]) if members else None
        given = {name: named[name] for name in self.call.operator.signature.parameters if name in self.given}
        try:
            signature = inspect.signature(reference)
            required = {name for name, each in signature.parameters.items() if each.default is each.empty}
            bound = signature.bind(**given | {name: named[name] for name in required & named.keys()})
        except (TypeError, ValueError):  # such as np.tanh
            return reference(*given.values())
        return reference(*bound.args, **bound.kwargs)

    def run_body(self, arrays: Arrays, weights: Arrays | None) -> Outcome:
        """With half precision widened, so that the body's own rounding is not taken for the right answer."""
        dtypes = {name: spec.dtype for name, spec in self.call.inputs.items()}
        wide = {name: cast(arrays[name], "float32" if "float16" in dtype else dtype) for name, dtype in dtypes.items()}
        program = Program(self.call, self.call.operator.body, wide, self.sources if weights else (), "eager")
        return program(wide, weights or {})

    def run(self, program: Program, calls: int, make: Callable[[np.ndarray], Tensor] = to_tensor) -> None:
        outcomes = []  # kept alive, so that each call gets other addresses and a stale one shows
        for number, point in enumerate(map(self.point, range(calls))):
            outcomes.append(program(point.arrays, point.weights, make))
            for problem in point.problems(outcomes[-1]):
                fix = "An earlier call was right, so look for a buffer, address or result that is kept between calls."
                raise Problem(f"in call {number + 1}, {problem}", fix if number else problem.fix)
        for name, tensor in outcomes[0].tensors.items():
            if name not in self.call.written and tensor.asnumpy().tobytes() != outcomes[0].outputs[name].tobytes():
                raise Problem(f"a later call overwrote the output {name} of call 1", "Return new memory each time.")

    def difference(self, actual: np.ndarray, right: np.ndarray, slack: np.ndarray | float) -> str | None:
        """`slack` is what may be lost beyond rounding the result, as when terms cancel."""
        values = widen(actual)
        if actual.shape != right.shape:
            return f"is {_brief(values)} and should be {_brief(right)}"
        with np.errstate(all="ignore"):
            if dtype_of(actual) in _TOLERANCES:
                fits = np.abs(values - right) <= self.allowed_error * (np.abs(right) + _typical_size(right)) + slack
                fits &= np.isfinite(right)
                if not fits.all():  # an infinity, an overflow or a NaN must be matched
                    fits |= (values == widen(cast(right, dtype_of(actual)))) | (np.isnan(values) & np.isnan(right))
            else:
                fits = values == right
        if fits.all():
            return None
        at = tuple(map(int, np.unravel_index(np.argmin(fits), np.shape(fits))))
        where = f"{np.size(fits) - np.sum(fits)} differ, first {values[at]:.7g} for {right[at]:.7g} at {at}"
        return f"is {_brief(values)} and should be {_brief(right)}: {where}"


class Point:
    """The values of one call. Later calls roll the sample's, which keeps their range and their sums along an axis."""

    def __init__(self, trial: Trial, number: int) -> None:
        self.trial, self.arrays, self._random = trial, dict(trial.arrays), np.random.default_rng(number)
        floats = [name for name, array in trial.arrays.items() if is_float(dtype_of(array))]
        for name in floats or trial.arrays:  # Integers beside floats are usually indices or lengths.
            if axes := tuple(range(trial.arrays[name].ndim)):
                self.arrays[name] = np.roll(trial.arrays[name], number, axes)
        self.outputs = trial.exact(self._wide())
        weighted = [name for name, spec in trial.call.outputs.items() if trial.sources and is_float(spec.dtype)]
        self.weights = {name: self._away_from_zero(self.outputs[name].shape) for name in weighted}
        # Where terms cancel, the error is that of the terms, which are taken to be no larger than 1.
        self.slack = trial.allowed_error / 5
        self._value_slack = self.slack * min(1.0, *(_typical_size(each) or 1.0 for each in self._wide().values()))
        self._slopes = functools.cache(self._differences)

    def _wide(self) -> Arrays:
        return {name: widen(array) for name, array in self.arrays.items()}

    def _away_from_zero(self, shape: tuple[int, ...]) -> np.ndarray:
        """So that no element goes unseen. Every float dtype holds these exactly."""
        steps = self._random.integers(-64, 64, shape, np.int8)
        return np.asarray(steps + np.where(steps < 0, np.float32(-64), np.float32(64)), np.float32) / np.float32(128)

    def problems(self, outcome: Outcome) -> Iterator[Problem]:
        trial, call = self.trial, self.trial.call
        for name, after in outcome.inputs_afterwards.items():
            if name not in call.written and after.tobytes() != self.arrays[name].tobytes():
                yield Problem(f"input {name} was overwritten", "Write only to outputs, or list it as one in the rule.")
        for name, (dtype, shape) in call.outputs.items():
            actual, subject = outcome.outputs[name], f"the output {name}" if len(call.outputs) > 1 else "the output"
            sizes = [
                actual.shape[at : at + 1] in ((size,), ()) for at, size in enumerate(shape or ()) if size is not None
            ]
            if not all(sizes) or actual.ndim != len(shape or ()) or (dtype_of(actual) != dtype and not trial.cast_to):
                found = f"{subject} is {dtype_of(actual)} {actual.shape}, but is declared as {dtype} {shape}"
                yield Problem(found, "Correct the rule or `outputs`, or what the operator returns.")
            for values in (actual, outcome.inputs_afterwards.get(name, actual))[: 1 + (name in call.written)]:
                if difference := trial.difference(values, self.outputs[name], self._value_slack):
                    judge = "reference" if trial.reference else "body"
                    fix = f"The value is not the {judge}'s. `library.explain` says which kernel or detour to look at."
                    yield Problem(f"{subject} {difference}", fix)
        for name, gradient in outcome.gradients.items():
            if difference := self._gradient_difference(name, gradient):
                fix = "Correct the backward function" if call.operator.backward else "Give it a backward function"
                yield Problem(f"the gradient of {name} {difference}", f"{fix}, or leave the input out of `gradients`.")

    @functools.cached_property
    def _gradients_of_the_body(self) -> Arrays:
        # An operator with a backward function needs no differentiable body.
        with contextlib.suppress(Problem), errors_as_problems(""):
            return self.trial.run_body(self.arrays, self.weights).gradients
        return {}

    def _gradient_difference(self, name: str, gradient: np.ndarray) -> str | None:
        trial, array = self.trial, self.arrays[name]
        if (dtype_of(gradient), gradient.shape) != (dtype_of(array), array.shape):
            return f"is {dtype_of(gradient)} {gradient.shape} and should be {dtype_of(array)} {array.shape}"
        if trial.reference is None and (own := self._gradients_of_the_body.get(name)) is not None:
            difference = trial.difference(gradient, widen(own), self.slack)
            if own.any() or not difference:  # Zeros may only mean that MindSpore cannot see through the body.
                return difference
        direction, slopes, doubt = self._slopes(name)
        if direction is None:
            return trial.difference(gradient, np.where(np.isfinite(doubt), slopes, widen(gradient)), self.slack + doubt)
        actual = np.vdot(widen(gradient), direction)
        # Errors add up along a random direction as the elements themselves do, so they are measured against the norm.
        limit = 2 * trial.allowed_error * np.linalg.norm(widen(gradient)) + self.slack + doubt
        if not np.isfinite(doubt) or (np.isfinite(actual) and abs(actual - slopes) <= limit):
            return None
        return f"along a random direction is {actual:.6g} and should be {slopes:.6g}"

    def _differences(self, name: str) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
        """The direction, unless there is a slope for each element; the slopes; and how far off they may be."""
        wide, is_double = self._wide(), self.trial.reference or dtype_of(self.arrays[name]) == "float64"
        start, (step, rounding) = wide[name], (1e-7, 2.0**-53) if is_double else (3e-3, 2.0**-24)
        step *= _typical_size(start) or 1.0

        def along(direction: np.ndarray) -> tuple[float, float]:
            sides, noise = [0.0, 0.0], 0.0
            for side, distance in enumerate((step, -step)):
                moved = self.trial.exact(wide | {name: start + distance * direction})
                for output, weights in self.weights.items():
                    changed = np.isfinite(self.outputs[output]) & (moved[output] != self.outputs[output])
                    before = self.outputs[output][changed]
                    sides[side] += np.vdot(weights[changed], moved[output][changed] - before) / distance
                    noise += 2 * rounding * float(np.linalg.norm(before)) / step
            # At a kink the two sides disagree, and any slope between them is right.
            return sum(sides) / 2, abs(sides[0] - sides[1]) + noise

        with np.errstate(all="ignore"):
            if start.size > _MOST_ELEMENTS_ONE_BY_ONE:
                direction = self._away_from_zero(start.shape).astype(np.float64)
                slope, doubt = along(direction)
                return direction, np.array(slope), np.array(doubt)
            pairs = np.reshape([along(unit.reshape(start.shape)) for unit in np.eye(start.size)], (*start.shape, 2))
        return None, pairs[..., 0], np.nan_to_num(pairs[..., 1], nan=np.inf, posinf=np.inf)
