"""Gives a composition of calls the backward pass of the operator that it stands for.

So a detour never decides how a gradient is rounded, and a result that is made of nothing (zeros, for an empty window)
stays in the backward graph, where other ranks may be waiting for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mindspore import nn

from ..core.call import Call
from . import carried
from .bprops import or_zeros
from .inference import Signature
from .private_api import Deferred, EagerFunction, zero_gradient
from .tuples import as_tuple, pairwise

Launch = Callable[[Any, Any], Any]


class _EagerBoundary(EagerFunction):
    @staticmethod
    def forward(context: Any, run: Launch, backward: Callable[..., Any], settings: Any, *tensors: Any) -> Any:
        results = run(tensors, settings)
        context.step = backward, settings, len(tensors)
        context.save_for_backward(*tensors, *as_tuple(results))
        return results

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        (backward, settings, count), saved = context.step, tuple(context.saved_tensors)
        out, dout = (saved[count:], gradients) if len(gradients) > 1 else (saved[count], gradients[0])
        return (None, None, None, *backward(saved[:count], settings, out, dout))


def differentiable_as(call: Call, run: Launch, compiled: bool) -> Launch:
    """`run` gets parsed settings, and returns the outputs that are present."""
    backward = call.operator.backward
    if not compiled:
        parsed = tuple(call.settings.values())
        return lambda tensors, settings: _EagerBoundary.apply(run, backward, parsed, *tensors)

    signature = Signature.of(call, carried.carried_names(call, True))
    pack, unpack = carried.packer(signature), signature.unpacker()

    def forward(tensors: Any, numbers: Any) -> Any:
        return run(tensors, unpack(numbers))

    def gradients(tensors: Any, numbers: Any, out: Any, dout: Any) -> tuple[Any, Any]:
        return pairwise(or_zeros, backward(tensors, unpack(numbers), out, dout), tensors), zero_gradient(numbers)

    # MindSpore frees the branches of any function that a Cell with a bprop names, yet reuses it in later bprops.
    get_forward, get_gradients = Deferred(forward), Deferred(gradients)

    class Boundary(nn.Cell):
        def construct(self, tensors: Any, numbers: Any) -> Any:
            return get_forward()(tensors, numbers)

        def bprop(self, tensors: Any, numbers: Any, out: Any, dout: Any) -> tuple[Any, Any]:
            return get_gradients()(tensors, numbers, out, dout)

    boundary = Boundary()

    def launch(tensors: Any, settings: Any) -> Any:
        return boundary(tuple(tensors), pack(settings))

    return launch
