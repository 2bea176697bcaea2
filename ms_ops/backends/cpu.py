"""Runs a call on our own kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
from mindspore import ops

from ..core.call import Call
from ..core.declaration import OPERATORS
from ..core.routes import Launch
from . import carried, native
from .bprops import as_bprop
from .inference import Signature
from .outputs import padded
from .private_api import AnyShapeCustom, DeclaredCustom, tensor_to_tuple, wait_for_eager_calls

_SHAPES_WITH_OWN_GRAPH = 64


def plan(call: Call, compiled: bool) -> Launch:
    signature = Signature.of(call, carried.carried_names(call, compiled))
    kind = DeclaredCustom if compiled or _gets_own_graph(signature, call) else AnyShapeCustom
    primitive = _primitive(kind, signature, tuple(spec.dtype for spec in call.outputs.values()), compiled)
    if compiled and signature.carried:
        check = carried.run_time_check(signature)

        def launch_checked(tensors: Any, settings: Any) -> Any:
            numbers, carrier_shape = check(tensors, settings)
            return primitive(*(tensors + (numbers, ops.zeros(carrier_shape, ms.float32))))

        return padded(call, launch_checked)

    extra = carried.eager_inputs(call, signature) if signature.carried else ()

    def launch(tensors: Any, settings: Any) -> Any:
        return primitive(*(tensors + extra))

    def launch_alone(tensors: Any, settings: Any) -> Any:
        """MindSpore goes on with its queue after a kernel has failed, and keeps only the last error.

        So this kernel must not judge an output that was never written, and no other may be given its own.
        """
        wait_for_eager_calls()
        results = launch(tensors, settings)
        wait_for_eager_calls()
        return results

    return padded(call, launch_alone if call.operator.kernel.checks_contents and not compiled else launch)


@functools.lru_cache(1024)
def _shapes_with_own_graph(signature: Signature) -> set[Any]:
    return set()


def _gets_own_graph(signature: Signature, call: Call) -> bool:
    """An eager call with its own graph need not be waited for, but that graph's memory is never freed."""
    known = _shapes_with_own_graph(signature)
    lengths = [len(each) for each in call.settings.values() if isinstance(each, tuple)]
    shapes = (*call.inputs.values(), *call.outputs.values(), *lengths)
    if len(known) < _SHAPES_WITH_OWN_GRAPH:
        known.add(shapes)
    return shapes in known


@functools.lru_cache(1024)
def _primitive(
    kind: type[DeclaredCustom], signature: Signature, dtypes: tuple[str, ...], compiled: bool
) -> DeclaredCustom:
    native.cpu_library()
    operator = OPERATORS[signature.operator]
    kernel = operator.kernel
    extra = ["numbers", "carrier"] if signature.carried else []
    inputs = [each.name for each in operator.inputs_for(len(signature.dtypes))]
    tensor_count = sum(dtype is not None for dtype in signature.dtypes) + len(extra)
    bprop = _bprop(signature) if compiled else None
    primitive = kind(native.library_path("cpu"), signature, bprop, dtypes, compiled, tensor_count)
    position = {name: index for index, name in enumerate([*inputs, *extra, *signature.outputs])}

    def slots(names: Sequence[str | None]) -> list[int]:
        return [position.get(name or "", -1) for name in names]

    primitive.add_prim_attr("kernel", kernel.name)
    primitive.add_prim_attr("label", operator.label)
    primitive.add_prim_attr("input_slots", slots(kernel.inputs or inputs))
    primitive.add_prim_attr("output_slots", slots(kernel.outputs or [each.name for each in operator.outputs]))
    settings = {each.name: value for each, value in zip(operator.settings, signature.settings, strict=True)}
    for name, source in kernel.settings.items():
        value = settings[source] if isinstance(source, str) else source
        value = int(value(settings)) if callable(value) else value
        if source in signature.carried:
            primitive.add_prim_attr(f"carried_{name}", [position["numbers"], signature.carried.index(source)])
        elif isinstance(value, float):
            primitive.add_prim_attr(f"float_{name}", value)
        else:  # the leading zero keeps an empty list readable as a list of ints
            primitive.add_prim_attr(f"ints_{name}", [0, *(value if isinstance(value, tuple) else [value])])
    return primitive


def _bprop(signature: Signature) -> Callable[..., Any]:
    operator = OPERATORS[signature.operator]
    backward, constants, count = operator.backward, signature.settings, len(signature.dtypes)
    unpack = signature.unpacker()

    def plain(inputs: tuple[Any, ...], out: Any, dout: Any) -> tuple[Any, ...]:
        return backward(inputs, constants, out, dout)

    def with_carried(inputs: tuple[Any, ...], out: Any, dout: Any) -> tuple[Any, ...]:
        return backward(inputs[:count], unpack(tensor_to_tuple(inputs[count])), out, dout) + (None, None)

    arity, gradients = (count + 2, with_carried) if signature.carried else (count, plain)
    return as_bprop(arity, gradients)
