"""Writes the launch of a CPU kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from mindspore import Tensor, float32, ops

from .._core.call import Call
from .._core.identity import Identity, derived_shape, per_step_settings
from .._core.schema import PLACEHOLDER, DeclaredInput, DeclaredOutput, Size
from . import native
from .dynamic import ask_derived_shape
from .gradients import bprop_of
from .private_api import AnyShapeCustom, DeclaredCustom, wait_for_eager_calls
from .source import Source
from .steps import fixed_value
from .values import Values, named_results, stop_gradient, variables_as_a_tensor

_SHAPES_WITH_OWN_GRAPH = 64


def write_launch(source: Source, call: Call, values: Values) -> Values:
    """Variables reach the primitive as one tensor. Shape inference cannot read it, so `derived_shape` follows."""
    kernel, compiled = call.operator.cpu_kernel, source.compiled
    assert kernel is not None
    identity = Identity.of(call, None if compiled else per_step_settings(call))
    kind = DeclaredCustom if compiled or _gets_own_graph(identity, call) else AnyShapeCustom
    fixed = tuple((name, _kernel_value(call, name, value)) for name, value in kernel.fixed.items())
    inputs = [values[name] for name in call.inputs]
    if identity.variables and compiled:
        inputs.append(source.call(stop_gradient, variables_as_a_tensor(source, call, values)))
        inputs.append(source.call(ops.zeros, ask_derived_shape(source, call, values), source.constant(float32)))
    elif identity.variables:
        numbers = np.hstack([np.array(call.settings[name], np.int64) for name in identity.variables])
        inputs += map(source.constant, (Tensor(numbers), Tensor(np.empty(derived_shape(call), np.float32))))
    # MindSpore goes on with its queue after a kernel has failed, and keeps only the last error. So a kernel that
    # checks contents must not judge an output that was never written, and no other may be given its own.
    runs_alone = kernel.checks_contents and not compiled
    if runs_alone:
        source.call(wait_for_eager_calls)
    results = source.call(_primitive(kind, identity, fixed, compiled, call.operator.revision), *inputs)
    if runs_alone:
        source.call(wait_for_eager_calls)
    return named_results(source, call.results, results)


def _kernel_value(call: Call, name: str, entry: object) -> object:
    value = fixed_value(call, entry)
    if isinstance(value, Size):
        call.refuse(f"the kernel's {name} must be known when the graph compiles; a kernel can read it from a shape")
    return tuple(value) if isinstance(value, list) else value


@functools.lru_cache(1024)
def _shapes_with_own_graph(identity: Identity) -> set[object]:
    return set()


def _gets_own_graph(identity: Identity, call: Call) -> bool:
    """An eager call with its own graph need not be waited for, but that graph's memory is never freed."""
    known = _shapes_with_own_graph(identity)
    lengths = [len(each) for each in call.settings.values() if isinstance(each, tuple)]
    shapes = (*call.inputs.values(), *call.outputs.values(), *lengths)
    if len(known) < _SHAPES_WITH_OWN_GRAPH:
        known.add(shapes)
    return shapes in known


@functools.lru_cache(1024)
def _primitive(
    kind: type[DeclaredCustom], identity: Identity, fixed: tuple[tuple[str, object], ...], compiled: bool, revision: int
) -> DeclaredCustom:
    native.cpu_library()
    call = identity.outline()
    kernel = call.operator.cpu_kernel
    assert kernel is not None
    extra = ("int64", "float32") if identity.variables else ()
    inputs, outputs = [*call.inputs, *[None] * len(extra)], identity.outputs
    bprop = bprop_of(call, inputs, outputs, len(call.inputs) if extra else None) if compiled else None
    output_dtypes = [call.output_dtype(name) for name in outputs]
    primitive = kind(native.library_path("cpu"), identity, bprop, output_dtypes, compiled, len(inputs))
    slots = {name: slot for slot, name in enumerate([*inputs, *outputs])}

    def bound(
        side: str, parameters: Sequence[str | None], declared: Sequence[DeclaredInput | DeclaredOutput]
    ) -> dict[str, list[int]]:
        members = [[each for each in declared if each.parameter == name] for name in parameters]
        taken = [slot for each in members for slot in [slots.get(member.name, -1) for member in each] or [-1]]
        lengths = [len(each) for each in members if each and each[0].is_list]
        # Every attribute slows an eager call, because MindSpore builds a cache key from them all.
        return {f"{side}_slots": taken} | ({f"{side}_list_lengths": [0, *lengths]} if lengths else {})

    attributes = {"kernel": kernel.name, "label": call.operator.label} | bound(
        "input", kernel.inputs, call.declared_inputs
    )
    attributes |= bound("output", kernel.outputs, call.declared_outputs)
    if outputs == (PLACEHOLDER,) and call.written:
        attributes["output_slots"] = [*attributes["output_slots"], len(inputs)]  # type: ignore[list-item]
    attributes["dtypes"] = " ".join([*(spec.dtype for spec in call.inputs.values()), *extra, *output_dtypes])
    attributes |= {"kernel_library": kernel.library} if kernel.library else {}
    for name, setting in kernel.settings.items():
        if setting in identity.variables:
            attributes[f"carried_{name}"] = [len(call.inputs), identity.variables.index(setting)]
    constants = {name: call.settings[each] for name, each in kernel.settings.items() if each not in identity.variables}
    attributes |= dict(_attribute(call, *pair) for pair in (*constants.items(), *fixed))
    for name, value in attributes.items():
        primitive.add_prim_attr(name, value)
    return primitive


def _attribute(call: Call, name: str, value: object) -> tuple[str, str | list[int]]:
    if isinstance(value, str):
        return f"text_{name}", value
    items = () if value is None else value if isinstance(value, tuple) else (value,)
    if all(isinstance(each, int) for each in items):
        return f"ints_{name}", [0, *map(int, items)]  # the leading zero keeps an empty list readable as a list of ints
    if not all(isinstance(each, (int, float)) for each in items):
        call.refuse(f"the kernel's {name} must be a str, a number or a flat sequence of numbers, got {value!r}")
    return f"doubles_{name}", " ".join(float(each).hex() for each in items)  # a float attribute would have 32 bits
