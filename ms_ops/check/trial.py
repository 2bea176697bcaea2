"""Runs one operator forward and backward against its formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

_REPEATS = 3
_STEP = 1e-4


@dataclass(frozen=True)
class Answer:
    """`ours` and `formula` map float arrays of `shapes` to one array: tensors for the first, NumPy for the second."""

    label: str
    ours: Callable[..., Tensor]
    formula: Callable[..., np.ndarray]
    shapes: Sequence[tuple[int, ...]]
    dtype: Any = np.float32


def problem_with(answer: Answer, compiled: bool) -> str | None:
    ours, gradient = answer.ours, ops.GradOperation(get_all=True, sens_param=True)

    def both_ways(inputs: tuple[Tensor, ...], cotangent: Tensor) -> tuple[Tensor, ...]:
        return (ours(*inputs),) + gradient(ours)(*(inputs + (cotangent,)))

    run = ms.jit(both_ways) if compiled else both_ways
    random = np.random.default_rng(0)
    in_use = []  # kept alive, so that each repeat gets other addresses and a stale one shows
    for repeat in range(_REPEATS):
        inputs = [random.uniform(-1, 1, shape).astype(answer.dtype).astype(np.float64) for shape in answer.shapes]
        output = answer.formula(*inputs)
        cotangent = random.uniform(-1, 1, output.shape).astype(answer.dtype)
        try:
            tensors = tuple(Tensor(each.astype(answer.dtype)) for each in inputs)
            results = run(ms.mutable(tensors), Tensor(cotangent))
            in_use.append((tensors, results))
            got = [each.asnumpy() for each in results]
        except Exception as error:  # the report goes on to the other operators
            return f"{type(error).__name__}: {error}"
        expected = {"the output": output}
        expected |= {f"gradient {i}": _slopes(answer.formula, inputs, i, cotangent) for i in range(len(inputs))}
        tolerance = 1e-2 if answer.dtype == np.float16 else 1e-4
        for (name, right), actual in zip(expected.items(), got, strict=True):
            if actual.shape != right.shape or not np.allclose(actual, right, tolerance, tolerance):
                return f"in call {repeat + 1}, {name} is {_brief(actual)} and should be {_brief(right)}"
    return None


def _slopes(
    formula: Callable[..., np.ndarray], inputs: list[np.ndarray], which: int, weights: np.ndarray
) -> np.ndarray:
    def moved(offset: np.ndarray) -> float:
        return np.vdot(weights, formula(*inputs[:which], inputs[which] + offset, *inputs[which + 1 :]))

    shape = inputs[which].shape
    steps = (_STEP * unit.reshape(shape) for unit in np.eye(inputs[which].size))
    return np.reshape([(moved(step) - moved(-step)) / (2 * _STEP) for step in steps], shape)


def _brief(array: np.ndarray) -> str:
    return f"{array.shape} {np.array2string(array.ravel(), precision=4, threshold=16, edgeitems=6, max_line_width=999)}"
