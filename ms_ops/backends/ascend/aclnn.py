"""Binds an operator's aclnn function as a Custom primitive, through the call shim."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ...core.call import Call
from ...core.declaration import OPERATORS
from ...core.routes import C_TYPES, INDEXED, Aclnn, AllRowsOf
from .. import native
from ..bprops import as_bprop
from ..carried import carried_names
from ..inference import Signature
from ..private_api import AclnnCustom


def _recipe(call: Call, aclnn: Aclnn) -> str:
    """The C arguments, in the words that custom_kernels/ascend/call_shim.cc reads."""
    values = call.settings | dict(aclnn.values(call))
    inputs, outputs = [each.name for each in call.operator.inputs], aclnn.names("out")

    def word(kind: str, name: str) -> str:
        if kind == "out":
            return f"o{outputs.index(name)}"
        if kind in ("tensor", "tensors"):
            return f"t{inputs.index(name)}" if kind == "tensors" or name in call.inputs else "n"
        value = values[name]
        if isinstance(value, AllRowsOf):
            return f"r{inputs.index(value.name)}"
        if kind in ("ints", "input_ints"):
            return "n" if value is None else "a" + ",".join(map(str, value))
        return f"s{value}" if kind == "text" else f"i{int(value)}"

    return " ".join([call.operator.label, aclnn.function, *(word(*pair) for pair in aclnn.pairs())])


def plan(call: Call, aclnn: Aclnn, compiled: bool) -> Callable[[Any, Any], Any]:
    """The function from tensors to the outputs that are present: a tuple, unless there is only one."""
    outputs = aclnn.names("out") or tuple(call.outputs)
    text = f"{_recipe(call, aclnn)}\n{Signature.of(call, outputs=outputs).dumps()}"
    # An eager primitive reads its settings from the text, so that one primitive serves every row_range.
    signature = Signature.of(call, carried_names(call, compiled), outputs)
    wanted = tuple(map(outputs.index, call.outputs))
    dtypes = tuple(call.output_dtype(name) for name in outputs)
    primitive = _primitive(signature, dtypes, wanted, compiled)
    # CANN numbers a null tensor or an input array like any tensor, so a None keeps its place among the inputs.
    trailing = (None,) * (len(aclnn.names(*INDEXED)) - len(call.operator.inputs))
    variadic, (has_scratch, single, start, end) = call.operator.variadic, _selection(wanted, len(outputs))

    def launch(tensors: Any, settings: Any) -> Any:
        inputs = (tensors,) if variadic else tensors
        results = primitive(*(inputs + trailing), text)
        if has_scratch:
            return results[start] if single else results[start:end]
        return results

    return launch


def _selection(wanted: tuple[int, ...], count: int) -> tuple[bool, bool, int, int]:
    """Whether there are scratch outputs, whether one output is wanted, and where the wanted ones start and end.

    Callers index for themselves. A graph that passes two like tuples through one function may zero the second's items.
    """
    return len(wanted) < count, len(wanted) == 1, wanted[0], wanted[-1] + 1


@functools.lru_cache(1024)
def _primitive(signature: Signature, dtypes: tuple[str, ...], wanted: tuple[int, ...], compiled: bool) -> AclnnCustom:
    native.load("ascend")
    operator = OPERATORS[signature.operator]
    aclnn = operator.ascend.aclnn
    assert aclnn is not None
    backward, variadic, constants = operator.backward, operator.variadic, signature.settings
    count, arity = len(operator.inputs), len(aclnn.names(*INDEXED)) + 1
    no_gradients, (has_scratch, single, start, end) = (None,) * (arity - count), _selection(wanted, len(dtypes))

    def gradients(inputs: tuple[Any, ...], out: Any, dout: Any) -> tuple[Any, ...]:
        if variadic:
            return (backward(inputs[0], constants, out, dout),) + no_gradients
        if has_scratch:
            out, dout = (out[start], dout[start]) if single else (out[start:end], dout[start:end])
        return backward(inputs[:count], constants, out, dout) + no_gradients

    # MindSpore aborts on a None tensor, and turns a None array into the same null pointer.
    tensor_types = [C_TYPES["tensor" if dtype else "ints"] for dtype in (*signature.dtypes, None)[: arity - 1]]
    return AclnnCustom(
        native.library_path("ascend"),
        aclnn.function,
        [*([C_TYPES["tensors"]] if variadic else tensor_types), C_TYPES["text"], *[C_TYPES["out"]] * len(dtypes)],
        signature,
        as_bprop(arity, gradients) if compiled else None,
        dtypes,
        compiled,
    )
