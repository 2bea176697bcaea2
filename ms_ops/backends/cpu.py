"""Runs a call on our own kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from ..core.call import Call
from ..core.declaration import OPERATORS
from . import carried, native
from .bprops import with_arity, with_zeros
from .inference import Signature
from .private_api import DeclaredCustom, tensor_to_tuple

Launch = Callable[[Any, Any], Any]


def plan(call: Call, compiled: bool) -> Launch:
    signature = Signature.of(call, carried.carried_names(call, compiled))
    run = _runner(signature, tuple((name, spec.dtype) for name, spec in call.outputs.items()), compiled)
    if compiled and signature.carried:
        check = carried.run_time_check(signature)

        def launch_checked(tensors: Any, settings: Any) -> Any:
            numbers, carrier_shape = check(tensors, settings)
            return run(tensors + (numbers, ops.zeros(carrier_shape, ms.float32)))

        return launch_checked

    extra = carried.eager_inputs(call, signature) if signature.carried else ()

    def launch(tensors: Any, settings: Any) -> Any:
        return run(tuple(tensors) + extra)

    return launch


@functools.lru_cache(1024)
def _runner(
    signature: Signature, outputs: tuple[tuple[str, str], ...], compiled: bool
) -> Callable[[tuple[Any, ...]], Any]:
    operator = OPERATORS[signature.operator]
    primitive = _primitive(signature, outputs, compiled)
    absent = (None,) * (len(operator.outputs) - len(outputs))
    single = len(outputs) == 1

    def run_variadic(inputs: tuple[Any, ...]) -> Any:
        return primitive(inputs)

    def run(inputs: tuple[Any, ...]) -> Any:
        return primitive(*inputs)

    def run_padded(inputs: tuple[Any, ...]) -> Any:
        results = primitive(*inputs)
        return ((results,) if single else results) + absent

    return run_variadic if operator.variadic else run_padded if absent else run


def _primitive(signature: Signature, outputs: tuple[tuple[str, str], ...], compiled: bool) -> DeclaredCustom:
    native.cpu_library()
    operator = OPERATORS[signature.operator]
    kernel = operator.kernel
    extra = ["numbers", "carrier"] if signature.carried else []
    inputs = [each.name for each in operator.inputs_for(len(signature.dtypes))]
    primitive = DeclaredCustom(
        f"{native.library_path('cpu')}:{'MsOpsOne' if len(outputs) == 1 else 'MsOpsMany'}",
        signature,
        _bprop(signature, compiled),
        compiled=compiled,
        tensor_count=sum(dtype is not None for dtype in signature.dtypes) + len(extra),
        output_dtypes=[dtype for _, dtype in outputs],
    )
    position = {name: index for index, name in enumerate([*inputs, *extra, *dict(outputs)])}

    def slots(names: Sequence[str | None]) -> list[int]:
        return [position.get(name or "", -1) for name in names]

    primitive.add_prim_attr("kernel", kernel.name)
    primitive.add_prim_attr("label", operator.label)
    primitive.add_prim_attr("input_slots", slots(kernel.inputs or inputs))
    primitive.add_prim_attr("output_slots", slots(kernel.outputs or [each.name for each in operator.outputs]))
    settings = {each.name: value for each, value in zip(operator.settings, signature.settings, strict=True)}
    for name, source in kernel.settings.items():
        value = settings[source] if isinstance(source, str) else source
        if source in signature.carried:
            primitive.add_prim_attr(f"carried_{name}", [position["numbers"], signature.carried.index(source)])
        elif isinstance(value, float):
            primitive.add_prim_attr(f"float_{name}", value)
        else:  # the leading zero keeps an empty list readable as a list of ints
            primitive.add_prim_attr(f"ints_{name}", [0, *(value if isinstance(value, tuple) else [value])])
    return primitive


def _eager_numbers(numbers: Tensor) -> tuple[int, ...]:
    return tuple(numbers.asnumpy().tolist())


def _bprop(signature: Signature, compiled: bool) -> Callable[..., Any]:
    operator = OPERATORS[signature.operator]
    backward, constants, count = operator.backward, signature.settings, len(signature.dtypes)
    unpack = signature.unpacker()
    read = tensor_to_tuple if compiled else _eager_numbers

    def variadic(inputs: tuple[Any, ...], out: Any, dout: Any) -> tuple[Any, ...]:
        return (backward(inputs[0], constants, out, dout),)

    def plain(inputs: tuple[Any, ...], out: Any, dout: Any) -> tuple[Any, ...]:
        return backward(inputs, constants, out, dout)

    def with_carried(inputs: tuple[Any, ...], out: Any, dout: Any) -> tuple[Any, ...]:
        return backward(inputs[:count], unpack(read(inputs[count])), out, dout) + (None, None)

    if operator.variadic:
        return with_arity(1, variadic)
    arity, gradients = (count + 2, with_carried) if signature.carried else (count, plain)
    return with_arity(arity, with_zeros(gradients) if compiled else gradients)
