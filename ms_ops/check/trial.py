"""Runs one operator forward and backward against its formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

_STEP = 1e-4
# A larger input gets one derivative, along a random direction, instead of one for each element.
_MAX_ELEMENTS_ONE_BY_ONE = 1024


def _as_it_is(result: Any, first_input: Tensor) -> Tensor:
    return result


@dataclass(frozen=True)
class Answer:
    """`ours` and `formula` map float arrays of `shapes` to one array: tensors for the first, NumPy for the second.

    Where `ours` gives something else, `finish` makes that array of it. The array has `output_dtype`, or else `dtype`.
    """

    label: str
    ours: Callable[..., Any]
    formula: Callable[..., np.ndarray]
    shapes: Sequence[tuple[int, ...]]
    dtype: Any = np.float32
    output_dtype: Any = None
    finish: Callable[[Any, Tensor], Tensor] = _as_it_is
    calls: int = 3
    compiled: tuple[bool, ...] = (False, True)


class _BothWays(ms.nn.Cell):
    """A Cell, because MindSpore warns each time that a plain function is compiled for another operator."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(auto_prefix=False)
        ours, finish = answer.ours, answer.finish

        def forward(*inputs: Tensor) -> Tensor:
            return finish(ours(*inputs), inputs[0])

        self._forward, self._gradient = forward, ops.GradOperation(get_all=True, sens_param=True)

    def eager(self, inputs: tuple[Tensor, ...], cotangent: Tensor) -> tuple[Tensor, ...]:
        return (self._forward(*inputs),) + self._gradient(self._forward)(*(inputs + (cotangent,)))

    @ms.jit
    def compiled(self, inputs: tuple[Tensor, ...], cotangent: Tensor) -> tuple[Tensor, ...]:
        return self.eager(inputs, cotangent)


def problem_with(answer: Answer, compiled: bool) -> str | None:
    both_ways = _BothWays(answer)
    run = both_ways.compiled if compiled else both_ways.eager
    random, output_dtype = np.random.default_rng(0), answer.output_dtype or answer.dtype
    coarsest = np.float16 if np.float16 in (answer.dtype, output_dtype) else answer.dtype
    in_use = []  # kept alive, so that each call gets other addresses and a stale one shows
    for call in range(answer.calls):
        inputs = [random.uniform(-1, 1, shape).astype(coarsest).astype(np.float64) for shape in answer.shapes]
        output = answer.formula(*inputs)
        # MindSpore refuses a cotangent of another dtype than the output's, which checks that dtype.
        cotangent = random.uniform(-1, 1, output.shape).astype(output_dtype)
        try:
            tensors = tuple(Tensor(each.astype(answer.dtype)) for each in inputs)
            results = run(ms.mutable(tensors), Tensor(cotangent))
            in_use.append((tensors, results))
            got, afterwards = [each.asnumpy() for each in results], [each.asnumpy() for each in tensors]
        except Exception as error:  # the report goes on to the other operators
            return f"{type(error).__name__}: {error}"
        for which, (before, after) in enumerate(zip(inputs, afterwards, strict=True)):
            if not np.array_equal(before, after):
                return f"in call {call + 1}, input {which} was overwritten"
        if problem := _difference(got[0], output, output_dtype):
            return f"in call {call + 1}, the output {problem}"
        for which, gradient in enumerate(got[1:]):
            slope = _slope(answer.formula, inputs, which, cotangent)
            if problem := _gradient_problem(gradient, inputs[which].shape, slope, coarsest, random):
                return f"in call {call + 1}, gradient {which} {problem}"
    return None


def _tolerance(dtype: Any) -> float:
    return 1e-2 if dtype == np.float16 else 1e-4


def _difference(actual: np.ndarray, right: np.ndarray, dtype: Any) -> str | None:
    if actual.shape == right.shape and np.allclose(actual, right, rtol=_tolerance(dtype), atol=_tolerance(dtype)):
        return None
    return f"is {_brief(actual)} and should be {_brief(right)}"


def _slope(
    formula: Callable[..., np.ndarray], inputs: list[np.ndarray], which: int, weights: np.ndarray
) -> Callable[[np.ndarray], float]:
    """The derivative of the weighted output as one input moves along a direction."""

    def moved(offset: np.ndarray) -> float:
        return np.vdot(weights, formula(*inputs[:which], inputs[which] + offset, *inputs[which + 1 :]))

    return lambda direction: (moved(_STEP * direction) - moved(-_STEP * direction)) / (2 * _STEP)


def _gradient_problem(
    gradient: np.ndarray,
    shape: tuple[int, ...],
    slope: Callable[[np.ndarray], float],
    dtype: Any,
    random: np.random.Generator,
) -> str | None:
    if gradient.shape != shape:
        return f"has the shape {gradient.shape} and should have {shape}"
    if gradient.size <= _MAX_ELEMENTS_ONE_BY_ONE:
        slopes = [slope(unit.reshape(shape)) for unit in np.eye(gradient.size)]
        return _difference(gradient, np.reshape(slopes, shape), dtype)
    direction, wide = random.uniform(-1, 1, shape), gradient.astype(np.float64)
    actual, right = np.vdot(wide, direction), slope(direction)
    # Errors add up along a random direction as the elements themselves do, so they are measured against the norm.
    if np.isfinite(actual) and abs(actual - right) <= _tolerance(dtype) * np.linalg.norm(wide):
        return None
    return f"along a random direction is {actual:.6g} and should be {right:.6g}"


def _brief(array: np.ndarray) -> str:
    return f"{array.shape} {np.array2string(array.ravel(), precision=4, threshold=16, edgeitems=6, max_line_width=999)}"
