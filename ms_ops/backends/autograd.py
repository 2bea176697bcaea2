"""Records an eager call for the backward pass, as one step whatever route it takes.

MindSpore's own record of a Custom primitive keeps every input and output, so that none may be overwritten, and is made
on another thread, where non-reentrant recomputation cannot stop.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from mindspore import float32, mint, ops

from ..core.call import Call, Shape
from ..core.declaration import FLOATS
from ..core.routes import Launch
from .casting import eager_precision, shielded
from .outputs import padded, unpadded
from .private_api import EagerFunction, dtype_of, is_recording_gradients
from .tuples import as_tuple, bare_if_single


class _NotSaved(NamedTuple):
    """What a backward function gets in place of a tensor whose values it does not need."""

    shape: Shape | None
    ndim: int


class _Step:
    def __init__(self, call: Call, launch: Launch, is_detour: bool) -> None:
        self.call, self.run, self.is_detour = call, unpadded(call, launch), is_detour
        self.settings = tuple(call.settings.values())
        declared = call.operator.inputs_for(len(call.arguments))
        position = {each.name: index for index, each in enumerate(declared)}
        self.saved_for = [
            range(len(declared)) if each.saved_for is None else [position[name] for name in each.saved_for]
            for each in declared
        ]
        self.is_float = [spec.dtype in (*FLOATS, "float64", "complex64") for spec in call.outputs.values()]

    def to_save(self, tensors: tuple[Any, ...], results: tuple[Any, ...], needs_gradient: Any) -> dict[int, Any]:
        """By position among the inputs and then the outputs."""
        wanted = [any(needs_gradient[at] for at in users) for users in self.saved_for]
        wanted += [not is_float for is_float in self.is_float]
        return {at: tensor for at, tensor in enumerate(tensors + results) if wanted[at] and tensor is not None}

    def backward(self, saved: dict[int, Any], gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        count, outputs = len(self.call.arguments), self.call.outputs.values()
        tensors = tuple(
            saved[at] if at in saved else spec and _NotSaved(spec.shape, len(spec.shape or ()))
            for at, spec in enumerate((*self.call.arguments, *outputs))
        )
        filled = tuple(  # The CPU cannot make bfloat16 zeros.
            mint.zeros(spec.shape, dtype=float32).astype(dtype_of(spec.dtype)) if each is None and is_float else each
            for each, spec, is_float in zip(gradients, outputs, self.is_float, strict=True)
        )
        out, dout = bare_if_single(tensors[count:]), bare_if_single(filled)
        return self.call.operator.backward(tensors[:count], self.settings, out, dout)


class _Recorded(EagerFunction):
    @staticmethod
    def forward(context: Any, step: _Step, *tensors: Any) -> Any:
        results = step.run(tensors, step.settings)
        if step.is_detour:  # which may end in a view, and autograd would not let the caller write to that
            results = bare_if_single(tuple(map(ops.stop_gradient, as_tuple(results))))
        saved = step.to_save(tensors, as_tuple(results), context.needs_input_grad[1:])
        context.step, context.positions = step, tuple(saved)
        context.set_materialize_grads(False)
        context.save_for_backward(*saved.values())
        return results

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        saved = dict(zip(context.positions, context.saved_tensors, strict=True))
        # A gradient may be taken inside a cast Cell.
        return (None, *shielded(eager_precision(), context.step.backward)(saved, gradients))


def recorded(call: Call, launch: Launch, is_detour: bool) -> Launch:
    step = _Step(call, launch, is_detour)

    def record(tensors: Any, settings: Any) -> Any:
        return _Recorded.apply(step, *tensors)

    record_padded = padded(call, record)

    def run(tensors: Any, settings: Any) -> Any:
        return (record_padded if is_recording_gradients() else launch)(tensors, step.settings)

    return run
