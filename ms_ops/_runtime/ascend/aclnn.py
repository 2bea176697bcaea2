"""Writes the launch of an operator's aclnn function, as a Custom primitive that goes through the call shim."""

from __future__ import annotations

import functools

from ..._core.aclnn_binding import AclnnBinding, CParameter
from ..._core.call import Call
from ..._core.identity import Identity, per_step_settings
from ..._core.schema import Size
from .. import native
from ..gradients import bprop_of
from ..private_api import AclnnCustom
from ..source import Source
from ..steps import fixed_value, input_with
from ..values import Values, by_parameter, named_results

_TENSOR, _LIST, _ARRAY = "aclTensor*", "aclTensorList*", "aclIntArray*"


def _binding(call: Call) -> AclnnBinding:
    assert call.operator.aclnn is not None
    return call.operator.aclnn


def _outputs(call: Call) -> list[str]:
    """In C order. One that the call does not have is scratch memory, shaped by the rule."""
    declared = [each.name for each in call.operator.outputs + call.operator.scratch if not each.written]
    return [each.name for each in _binding(call).parameters if each.name in declared]


def _inputs(call: Call) -> list[str]:
    """In C order. CANN numbers a null tensor or a counted array like any tensor, so a None keeps its place."""
    binding, outputs = _binding(call), _outputs(call)
    numbered = [each for each in binding.parameters if each.c_type in (_TENSOR, _LIST) or each.name in binding.counted]
    return [each.name for each in numbered if each.name not in outputs]


def _recipe(call: Call) -> str:
    """The C arguments, in the words that custom_kernels/ascend/call_shim.cc reads."""
    binding, inputs, outputs = _binding(call), _inputs(call), _outputs(call)
    present = {each.parameter for each in call.declared_inputs if each.name in call.inputs}

    def word(parameter: CParameter) -> str:
        c_type, name = parameter
        if name in outputs:
            return f"o{outputs.index(name)}"
        if c_type in (_TENSOR, _LIST):
            return f"t{inputs.index(name)}" if name in present else "n"
        value = fixed_value(call, binding.fixed[name]) if name in binding.fixed else call.settings[name]
        if value is None:
            return "n"
        if isinstance(value, tuple) and isinstance(value[-1], Size):
            holder, axis = input_with(call, value[-1]) or ("", -1)
            assert axis == 0 and value[:-1] == (0,)
            return f"r{inputs.index(holder)}"
        if isinstance(value, tuple):
            return "a" + ",".join(map(str, value))
        return f"s{value}" if isinstance(value, str) else f"i{int(value)}"  # type: ignore[call-overload]

    return " ".join([call.operator.label.replace(" ", "_"), binding.function, *map(word, binding.parameters)])


def _identity(call: Call, variables: tuple[str, ...]) -> Identity:
    members = (each for name in _inputs(call) for each in call.declared_inputs if each.parameter == name)
    order = tuple(each.name for each in members if each.name in call.inputs)
    return Identity.of(call, variables, _outputs(call))._replace(order=() if order == tuple(call.inputs) else order)


def write_launch(source: Source, call: Call, values: Values) -> Values:
    text = f"{_recipe(call)}\n{_identity(call, ()).dumps()}"
    # An eager primitive reads its settings from the text, so that one primitive serves every row_range.
    identity = _identity(call, () if source.compiled else per_step_settings(call))
    tensors = by_parameter(call.declared_inputs, values)
    inputs = [tensors.get(name, "None") for name in _inputs(call)]
    results = source.call(_primitive(identity, source.compiled, call.operator.revision), *inputs, source.constant(text))
    return named_results(source, identity.outputs, results, call.results)


@functools.lru_cache(1024)
def _primitive(identity: Identity, compiled: bool, revision: int) -> AclnnCustom:
    native.load("ascend")
    call = identity.outline()
    present = {each.parameter: each.is_list for each in call.declared_inputs if each.name in call.inputs}
    inputs = [name if name in present else None for name in _inputs(call)]
    # MindSpore aborts on a None tensor, and turns a None array into the same null pointer.
    c_types = [_ARRAY if name is None else _LIST if present[name] else _TENSOR for name in inputs]
    return AclnnCustom(
        native.library_path("ascend"),
        _binding(call).function,
        [*c_types, "char*", *[_TENSOR] * len(identity.outputs)],
        identity,
        bprop_of(call, [*inputs, None], identity.outputs) if compiled else None,
        [call.output_dtype(name) for name in identity.outputs],
        compiled,
    )
