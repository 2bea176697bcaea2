"""Describes the launch of an aclnn function, and writes it as a Custom primitive that goes through the call shim.

MindSpore gives a cached executor new addresses by their places among the primitive's inputs and outputs. So these are
laid out as CANN numbers a kernel's tensors: each member of a list apart, and a None wherever a number has no tensor.
"""

from __future__ import annotations

import functools

from ..._core.aclnn_binding import AclnnBinding
from ..._core.c_types import LIST, TENSOR, CParameter, word_for
from ..._core.call import Call
from ..._core.dimensions import names_in
from ..._core.identity import Identity
from ..._core.schema import PLACEHOLDER, Size
from ..._core.settings import parsed
from .. import native
from ..gradients import bprop_of
from ..private_api import AclnnCustom
from ..source import Source
from ..values import Values, named_results


def places(call: Call, binding: AclnnBinding) -> tuple[list[str], list[str]]:
    """The primitive's inputs, with "" for a None, and its outputs."""
    inputs: list[str] = []
    for name in binding.inputs + binding.written:
        members = [each for each in call.declared_inputs if each.parameter == name]
        present = [each.name for each in members if each.name in call.inputs]
        if 0 < len(present) < len(members):
            call.refuse(f"{name} must be None or hold only tensors, got a list with a None")
        inputs += present if present or (members and members[0].is_list) else [""]
    declared = call.declared_outputs + call.operator.outputs_for(len(call.declared_inputs), scratch=True)
    dims = call.rule.dims
    known = names_in(dim for name in (*call.inputs, *call.outputs) for dim in dims[name]) | call.sizes.keys()
    # An output that the call does not have is scratch memory if the rule can shape it, and null otherwise.
    shaped = [each for each in declared if each.name in dims and (each.scratch or names_in(dims[each.name]) <= known)]
    outputs: list[str] = []
    for name in binding.outputs:
        is_list = CParameter(LIST, name) in binding.parameters
        outputs += [each.name for each in shaped if each.parameter == name] or [PLACEHOLDER] * (not is_list)
    return inputs, outputs or [PLACEHOLDER]


def recipe(call: Call, binding: AclnnBinding, inputs: list[str], outputs: list[str]) -> str:
    words = {name: f"t{inputs.index(name)}" for name in inputs if name}
    words |= {name: f"o{at}" for at, name in enumerate(outputs) if name in call.rule.dims}

    def size_of(size: Size) -> int | str:
        axes = ((place, *axis) for name, place in words.items() for axis in enumerate(call.rule.dims[name]))
        found = call.sizes.get(size.dim, next((f"{place}.{at}" for place, at, dim in axes if dim == size.dim), None))
        if found is None:
            raise ValueError("the size of a dimension that this call has")
        return found

    def word(c_type: str, name: str) -> str:
        if c_type not in (TENSOR, LIST):
            spell = functools.partial(word_for, c_type, size_of=size_of)
            return parsed(call.operator.label, f"{name} ({c_type} on Ascend)", spell, binding.value(call, name))
        members = [place for member, place in words.items() if member.partition("[")[0] == name]
        return "n" if not members else members[0] if c_type == TENSOR else f"{members[0].upper()},{len(members)}"

    label = "_".join(call.operator.label.split())
    return " ".join([label, binding.function, *(word(*each) for each in binding.parameters)])


def write_launch(source: Source, call: Call, values: Values) -> Values:
    binding = call.operator.aclnn
    assert binding is not None
    inputs, outputs = places(call, binding)
    order = tuple(filter(None, inputs))
    # Any tensor among the primitive's inputs would take a number, so of an omitted one only the shape goes along.
    omitted = tuple((name, call.shape(name)) for name in binding.omitted(call))
    identity = Identity.of(call, outputs)._replace(order=() if order == tuple(call.inputs) else order, omitted=omitted)
    text = f"{recipe(call, binding, inputs, outputs)}\n{identity.dumps()}"
    primitive = _primitive(identity, tuple(inputs), binding.function, call.operator.revision)
    results = source.call(primitive, *(values.get(name, "None") for name in inputs), source.constant(text))
    return named_results(source, outputs, results, call.results)


@functools.lru_cache(1024)
def _primitive(identity: Identity, inputs: tuple[str, ...], function: str, revision: int) -> AclnnCustom:
    call = identity.outline()
    # MindSpore aborts on a None tensor, and gives a None array a number but no address.
    c_types = [TENSOR if name else "aclIntArray*" for name in inputs]
    return AclnnCustom(
        native.library_path("ascend"),
        function,
        [*c_types, "char*", *[TENSOR] * len(identity.outputs)],
        identity,
        bprop_of(call, [*inputs, None], identity.outputs) if not identity.omitted else None,
        [call.output_dtype(name) for name in identity.outputs],
    )
