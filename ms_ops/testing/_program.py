"""One call and its gradients as a Cell, written as the source that MindSpore compiles."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .._core.call import Call
from .._core.schema import Function, Steps
from .._runtime.source import Source, tuple_of
from .._runtime.values import by_member, by_parameter, call_by_name, numbered, stop_gradient
from ._arrays import is_float, to_tensor

# By the name of an input or output. A list's members are "xs[0]" and so on, and an absent tensor has no entry.
Arrays = dict[str, np.ndarray]


class Outcome(NamedTuple):
    outputs: Arrays
    gradients: Arrays
    inputs_afterwards: Arrays
    tensors: dict[str, Tensor]  # the outputs


class _Model(ms.nn.Cell):
    """A Cell, because MindSpore warns each time that a plain function is compiled for another operator."""

    def __init__(self, function: Function) -> None:
        super().__init__(auto_prefix=False)
        self._function = function

    def construct(self, *tensors: Tensor) -> object:
        return self._function(*tensors)


class _JitModel(_Model):
    @ms.jit
    def construct(self, *tensors: Tensor) -> object:
        return self._function(*tensors)


class Program:
    """Runs `steps` as `call`, for its outputs and for the gradients of the `sources` among its inputs.

    The gradients are those of a weighted sum of the float outputs, because MindSpore refuses a cotangent of dynamic
    shape. An input that is written in place becomes a Parameter of the program, as a graph requires.
    """

    def __init__(
        self, call: Call, steps: Steps, arrays: Arrays, sources: Sequence[str], mode: str, cast_to: str | None = None
    ) -> None:
        self._call, self._sources, self._needs_placeholders = call, sources, mode == "dynamic shapes"
        self._written = {name: ms.Parameter(to_tensor(arrays[name]), name, False) for name in call.written}
        self._read = [name for name in call.inputs if name not in self._written]
        self._weighted = [name for name, spec in call.outputs.items() if sources and is_float(spec.dtype)]
        forward = self._write_forward(steps)
        both = self._write_both_ways(_Model(forward).to_float(getattr(ms, cast_to)) if cast_to else forward)
        self._model = (_JitModel if mode == "jit" else _Model)(both)

    def _write_forward(self, steps: Steps) -> Function:
        source, call, tensors = Source(compiled=False), self._call, numbered("t", self._read)
        constants: Mapping[str, object] = {**self._written, **call.settings, **steps.fixed}
        values = tensors | {name: source.constant(value) for name, value in constants.items()}
        packed = call_by_name(source, steps, values | by_parameter(call.declared_inputs, values))
        outputs = by_member(source, call.declared_outputs, packed, call.outputs)
        return source.function("forward", tensors.values(), tuple_of(outputs.values()))

    def _write_both_ways(self, forward: Function) -> Function:
        tensors, weights = list(numbered("t", self._read).values()), numbered("w", self._weighted)
        parameters, source, gradients = [*tensors, *weights.values()], Source(), "()"
        outputs = source.call(forward, *tensors)  # apart, because a call that is differentiated may take another route
        if self._sources:
            inner, places = Source(), list(self._call.outputs)
            pairs = zip(self._read, tensors, strict=True)  # Eagerly, `grad` would work out the others' gradients too.
            passed = [each if name in self._sources else inner.call(stop_gradient, each) for name, each in pairs]
            results, wide = inner.call(forward, *passed), inner.constant(ms.float64 if self._is_double else ms.float32)
            terms = [f"{results}[{places.index(name)}].astype({wide}) * {each}" for name, each in weights.items()]
            weighted = source.constant(inner.function("weighted", parameters, tuple_of(terms)))
            positions = source.constant(tuple(map(self._read.index, self._sources)))
            gradients = source.let(f"{source.call(ms.grad, weighted, positions)}({', '.join(parameters)})")
        return source.function("both_ways", parameters, f"{outputs}, {gradients}")

    @property
    def _is_double(self) -> bool:
        return any(spec.dtype == "float64" for spec in self._call.outputs.values())

    def __call__(self, arrays: Arrays, weights: Arrays, make: Callable[[np.ndarray], Tensor] = to_tensor) -> Outcome:
        for name, parameter in self._written.items():
            parameter.copy_(to_tensor(arrays[name]))  # After `set_data`, a graph would write to the old memory.
        inputs = {name: make(arrays[name]) for name in self._read}
        factors = [Tensor(weights[name].astype("float64" if self._is_double else "float32")) for name in self._weighted]
        arguments = [*inputs.values(), *factors]
        if self._needs_placeholders and arguments:
            self._needs_placeholders = False
            unknown = [Tensor(shape=[None] * each.ndim, dtype=each.dtype) if each.ndim else each for each in arguments]
            self._model.set_inputs(*unknown)
        results, gradients = self._model(*arguments)
        outputs = dict(zip(self._call.outputs, results, strict=True))
        slopes = dict(zip(self._sources, gradients if isinstance(gradients, tuple) else (gradients,), strict=True))
        return Outcome(_read(outputs), _read(slopes), _read(inputs | self._written), outputs)


def _read(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: np.array(each.asnumpy()) for name, each in tensors.items()}
