"""What an eager call saves for the backward pass, and the function that the pass calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mindspore import Tensor, float32, mint

from .._core.call import Call, Shape
from .._core.schema import DIFFERENTIABLE, Function
from .casting import eager_precision, shielded
from .gradients import write_backward
from .private_api import dtype_of
from .source import Source, tuple_of
from .values import numbered, settings_from


class _NotSaved(NamedTuple):
    """What a backward function gets in place of a tensor whose values it does not need."""

    shape: Shape
    ndim: int
    dtype: object


def readers(call: Call) -> dict[str, list[int]]:
    """For each tensor that may be saved, the places in `call.inputs` of those whose gradients need its values."""
    read = call.operator.backward.parameters if call.operator.backward else {}
    inputs = [each for each in call.declared_inputs if each.name in call.inputs]
    outputs = [each for each in call.declared_outputs if each.name in call.outputs]
    everyone = list(range(len(inputs)))

    def places(names: Sequence[str] | None) -> list[int]:
        return everyone if names is None else [at for at in everyone if inputs[at].parameter in names]

    wanted = [each for each in inputs if each.parameter in read and (each.saved_for is None or each.saved_for)]
    found = {each.name: places(each.saved_for) for each in wanted}
    return found | {each.name: everyone for each in outputs if each.parameter in read}


def differentiable(call: Call) -> list[str]:
    return [name for name, spec in call.outputs.items() if spec.dtype in DIFFERENTIABLE]


def fitted(call: Call, place: int, gradient: object, shape: Shape | None) -> Tensor:
    """The gradient of one of `call.inputs`, which has this shape, in the dtype of that input."""
    name, spec = list(call.inputs.items())[place]
    subject = f"{call.operator.label}: backward must return for {name}"
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{subject} a Tensor or None, got {type(gradient).__name__}")
    if gradient.shape != shape:
        raise ValueError(f"{subject} a gradient of shape {shape}, got {gradient.shape}")
    return gradient.astype(dtype_of(spec.dtype))


def _zeros(shape: Shape, dtype: object) -> Tensor:
    return mint.zeros(shape, dtype=float32).astype(dtype)  # The CPU cannot make bfloat16 zeros.


def _with_optional_gradients(call: Call) -> set[str]:
    """The outputs whose gradient the backward function takes as None if it is unused, which saves making zeros.

    For an output that needs an optional input, None already says that the input was left out.
    """
    parameters = call.operator.backward.parameters.values() if call.operator.backward else ()
    pairs = zip(call.operator.differentiable_outputs, parameters, strict=False)
    return {each.name for each, parameter in pairs if not each.needs and str(parameter.annotation).endswith("| None")}


def backward_of(source: Source, call: Call, leading: Sequence[str] = ()) -> Function:
    """Takes `leading`, each tensor of `readers` and each gradient of `differentiable`; any may be None.

    Returns a gradient or None for each of `call.inputs`.
    """
    saved, upstream = numbered("t", readers(call)), numbered("g", differentiable(call))
    not_saved, values, gradients = source.constant(_NotSaved), settings_from(source, call, ""), {}
    optional = _with_optional_gradients(call)
    for name, spec in (call.inputs | call.outputs).items():
        shape, dtype = source.constant(spec.shape), source.constant(dtype_of(spec.dtype))
        values[name] = f"{not_saved}({shape}, {len(spec.shape or ())}, {dtype})"
        if name in saved:
            values[name] = f"({values[name]} if {saved[name]} is None else {saved[name]})"
        if name in upstream and name in optional:
            gradients[name] = upstream[name]
        elif name in upstream:
            gradients[name] = (
                f"({source.constant(_zeros)}({shape}, {dtype}) if {upstream[name]} is None else {upstream[name]})"
            )
    results = write_backward(source, call, values, gradients)
    parameters = [*leading, *saved.values(), *upstream.values()]
    backward = source.function(
        f"{call.operator.label}_backward", parameters, tuple_of(map(results.__getitem__, call.inputs))
    )
    return lambda *arguments: shielded(eager_precision(), backward)(*arguments)  # It may run inside a cast Cell.
