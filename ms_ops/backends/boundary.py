"""Gives a composition of calls in a graph the backward pass of the operator that it stands for.

So a detour never decides how a gradient is rounded, and a result that is made of nothing (zeros, for an empty window)
stays in the backward graph, where other ranks may be waiting for it.
"""

from __future__ import annotations

from typing import Any

from mindspore import int64, ops

from ..core.call import Call
from ..core.routes import Launch
from . import carried
from .arity import mapping
from .bprops import or_zeros
from .inference import Signature
from .private_api import GradientMarker, tensor_to_tuple, tuple_to_tensor, zero_gradient
from .private_capture import inlined
from .tuples import as_tuple, pairwise


def differentiable_as(call: Call, run: Launch) -> Launch:
    """For graphs. `run` gets parsed settings, and returns the outputs that are present."""
    if all(spec.dtype in ("bool", "int32", "int64") for spec in call.outputs.values()):
        return run  # which has no gradient to give
    backward = inlined(call.operator.backward)
    signature = Signature.of(call, carried.carried_names(call, True))
    pack, unpack = carried.packer(signature), signature.unpacker()

    count, outputs = len(call.inputs), len(call.outputs)
    absent, has_variables = (None,) * (len(call.arguments) - count), bool(signature.carried)

    # The marked tuple holds the results, the inputs that are present and, if there are any, the carried numbers.
    def bprop(marked: Any, out: Any, dout: Any) -> tuple[Any]:
        results, tensors = marked[:outputs], marked[outputs : outputs + count]
        settings = unpack(tensor_to_tuple(marked[-1]) if has_variables else ())
        if outputs == 1:
            gradients = backward(tensors + absent, settings, results[0], dout[0])
        else:
            gradients = backward(tensors + absent, settings, results, dout[:outputs])
        filled = pairwise(or_zeros, gradients[:count], tensors)
        return (zero_gradient(results) + filled + zero_gradient(marked[outputs + count :]),)

    marker, stopped = GradientMarker(bprop), mapping(outputs, ops.stop_gradient)

    @inlined
    def launch(tensors: Any, settings: Any) -> Any:
        numbers = pack(settings)
        # One by one, because `vmap` fails on a whole tuple.
        marked = stopped(*as_tuple(run(tensors, unpack(numbers)))) + tensors[:count]
        if has_variables:
            marked = marked + (ops.stop_gradient(tuple_to_tensor(numbers, int64)),)
        return marker(marked)[0] if outputs == 1 else marker(marked)[:outputs]

    return launch
