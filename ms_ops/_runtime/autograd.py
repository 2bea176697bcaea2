"""Records an eager call for the backward pass, as one step whatever route it takes.

MindSpore's own record of a Custom primitive keeps every input and output, so that none may be overwritten, and is made
on another thread, where non-reentrant recomputation cannot stop.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from mindspore import Tensor, float32, mint, ops

from .._core.call import Call, Shape, TensorSpec
from .._core.schema import DIFFERENTIABLE, Function
from .casting import eager_precision, shielded
from .gradients import write_backward
from .private_api import EagerFunction, dtype_of, is_recording_gradients
from .source import Source, tuple_of
from .values import numbered, settings_from


class _NotSaved(NamedTuple):
    """What a backward function gets in place of a tensor whose values it does not need."""

    shape: Shape | None
    ndim: int
    dtype: object


class RecordedCall:
    """`run` takes the inputs that are present, and returns a tuple of `call.results`. So does an instance."""

    def __init__(self, call: Call, run: Function, may_give_views: bool) -> None:
        self.call, self.run, self.may_give_views = call, run, may_give_views

    def __call__(self, *tensors: Tensor) -> object:
        if not is_recording_gradients():
            return self.run(*tensors)
        results = _Recorded.apply(self, *tensors)
        return results if isinstance(results, tuple) else (results,)

    @functools.cached_property
    def _specs(self) -> list[TensorSpec]:
        return [*self.call.inputs.values(), *self.call.outputs.values()]

    @functools.cached_property
    def _readers(self) -> dict[int, Sequence[int]]:
        """By position among the inputs and then the outputs: the inputs whose gradients need that tensor's values."""
        call, backward = self.call, self.call.operator.backward
        read = backward.parameters if backward else {}
        inputs = [each for each in call.declared_inputs if each.name in call.inputs]
        outputs = [each.parameter for each in call.declared_outputs if each.name in call.outputs]
        everyone = range(len(inputs))
        readers: dict[int, Sequence[int]] = {
            len(inputs) + at: everyone for at, name in enumerate(outputs) if name in read
        }
        for at, each in enumerate(inputs):
            if each.parameter in read:
                names = each.saved_for
                readers[at] = (
                    everyone if names is None else [i for i in everyone if names and inputs[i].parameter in names]
                )
        return readers

    def to_save(self, tensors: Sequence[Tensor], needs_gradient: Sequence[bool]) -> dict[int, Tensor]:
        return {
            at: tensors[at] for at, readers in self._readers.items() if any(needs_gradient[each] for each in readers)
        }

    @functools.cached_property
    def _backward(self) -> Function:
        source, call = Source(compiled=False), self.call
        tensors, gradients = numbered("t", [*call.inputs, *call.outputs]), numbered("g", call.outputs)
        results = write_backward(source, call, tensors | settings_from(source, call, ""), gradients)
        parameters = [*tensors.values(), *gradients.values()]
        return source.function(
            f"{call.operator.label}_backward", parameters, tuple_of(results[name] for name in call.inputs)
        )

    def backward(self, saved: dict[int, Tensor], gradients: Sequence[Tensor | None]) -> object:
        tensors = [
            saved[at] if at in saved else _NotSaved(spec.shape, len(spec.shape or ()), dtype_of(spec.dtype))
            for at, spec in enumerate(self._specs)
        ]
        filled = [  # The CPU cannot make bfloat16 zeros.
            mint.zeros(spec.shape, dtype=float32).astype(dtype_of(spec.dtype))
            if each is None and spec.dtype in DIFFERENTIABLE
            else each
            for each, spec in zip(gradients, self.call.outputs.values(), strict=True)
        ]
        return self._backward(*tensors, *filled)


class _Recorded(EagerFunction):
    @staticmethod
    def forward(context: Any, recorded: RecordedCall, *tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = recorded.run(*tensors)  # type: ignore[assignment]
        if recorded.may_give_views:  # and autograd would not let the caller write to one
            results = tuple(map(ops.stop_gradient, results))
        saved = recorded.to_save(tensors + results, context.needs_input_grad[1:])
        context.recorded, context.positions = recorded, tuple(saved)
        context.set_materialize_grads(False)
        context.save_for_backward(*saved.values())
        return results if len(results) > 1 else results[0]

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = dict(zip(context.positions, context.saved_tensors, strict=True))
        # A gradient may be taken inside a cast Cell.
        return (None, *shielded(eager_precision(), context.recorded.backward)(saved, gradients))  # type: ignore[misc]
