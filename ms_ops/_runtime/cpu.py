"""Describes the launch of a CPU kernel, and writes it as a Custom primitive."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mindspore import float32, ops

from .._core.call import Call
from .._core.identity import Identity
from .._core.schema import PLACEHOLDER, DeclaredInput, DeclaredOutput, Size
from . import native
from .dynamic import ask_derived_shape
from .gradients import bprop_of
from .private_api import DeclaredCustom
from .source import Source
from .steps import fixed_value
from .values import Values, named_results, stop_gradient, variables_as_a_tensor

_Fixed = tuple[tuple[str, object], ...]


def write_launch(source: Source, call: Call, values: Values) -> Values:
    """Variables reach the primitive as one tensor. Shape inference cannot read it, so `derived_shape` follows."""
    inputs = [values[name] for name in call.inputs]
    if call.variables:
        inputs.append(source.call(stop_gradient, variables_as_a_tensor(source, call, values)))
        inputs.append(source.call(ops.zeros, ask_derived_shape(source, call, values), source.constant(float32)))
    primitive = _primitive(Identity.of(call), fixed_settings(call), call.operator.revision)
    return named_results(source, call.results, source.call(primitive, *inputs))


def fixed_settings(call: Call) -> _Fixed:
    assert call.operator.cpu_kernel is not None
    return tuple((name, _kernel_value(call, name, entry)) for name, entry in call.operator.cpu_kernel.fixed.items())


def _kernel_value(call: Call, name: str, entry: object) -> object:
    value = fixed_value(call, entry)
    if isinstance(value, Size):
        call.refuse(f"the kernel's {name} must be known when the graph compiles; a kernel can read it from a shape")
    return tuple(value) if isinstance(value, list) else value


@functools.lru_cache(1024)
def _primitive(identity: Identity, fixed: _Fixed, revision: int) -> DeclaredCustom:
    native.cpu_library()
    call = identity.outline()
    extra = ("int64", "float32") if identity.variables else ()
    inputs, outputs = [*call.inputs, *[None] * len(extra)], identity.outputs
    bprop = bprop_of(call, inputs, outputs, len(call.inputs) if extra else None)
    output_dtypes = [call.output_dtype(name) for name in outputs]
    primitive = DeclaredCustom(native.library_path("cpu"), identity, bprop, output_dtypes, len(inputs))
    dtypes = " ".join([*(spec.dtype for spec in call.inputs.values()), *extra, *output_dtypes])
    for name, value in (attributes(call, inputs, outputs, fixed) | {"dtypes": dtypes}).items():
        primitive.add_prim_attr(name, value)
    return primitive


def attributes(
    call: Call, inputs: Sequence[str | None], outputs: Sequence[str], fixed: _Fixed
) -> dict[str, str | list[int]]:
    """What custom_kernels/cpu/mindspore_entry.cc reads, given the names of the buffers."""
    kernel = call.operator.cpu_kernel
    assert kernel is not None
    slots = {name: slot for slot, name in enumerate([*inputs, *outputs])}

    def bound(
        side: str, parameters: Sequence[str | None], declared: Sequence[DeclaredInput | DeclaredOutput]
    ) -> dict[str, list[int]]:
        members = [[each for each in declared if each.parameter == name] for name in parameters]
        taken = [slot for each in members for slot in [slots.get(member.name, -1) for member in each] or [-1]]
        lengths = [len(each) for each in members if each and each[0].is_list]
        return {f"{side}_slots": taken} | ({f"{side}_list_lengths": [0, *lengths]} if lengths else {})

    lists = bound("input", kernel.inputs, call.declared_inputs) | bound("output", kernel.outputs, call.declared_outputs)
    if tuple(outputs) == (PLACEHOLDER,) and call.written:
        lists["output_slots"].append(len(inputs))
    for name, setting in kernel.settings.items():
        if setting in call.variables:
            lists[f"carried_{name}"] = [len(call.inputs), call.variables.index(setting)]
    texts = {"kernel": kernel.name, "label": call.operator.label}
    texts |= {"kernel_library": kernel.library} if kernel.library else {}
    constants = {name: call.settings[each] for name, each in kernel.settings.items() if each not in call.variables}
    return {**texts, **lists, **dict(_attribute(call, *pair) for pair in (*constants.items(), *fixed))}


def _attribute(call: Call, name: str, value: object) -> tuple[str, str | list[int]]:
    if isinstance(value, str):
        return f"text_{name}", value
    items = () if value is None else value if isinstance(value, tuple) else (value,)
    if all(isinstance(each, int) for each in items):
        # The leading zero keeps an empty list readable as a list of ints. The sum makes an int of a bool.
        return f"ints_{name}", [0, *(each + 0 for each in items)]
    if not all(isinstance(each, (int, float)) for each in items):
        call.refuse(f"the kernel's {name} must be a str, a number or a flat sequence of numbers, got {value!r}")
    return f"doubles_{name}", " ".join(float(each).hex() for each in items)  # a float attribute would have 32 bits
