"""What routes need when sizes are known only while the graph runs.

The sizes are worked out on the host: `Tensor.size` would launch a kernel, and `min` and `max` would leave the graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from mindspore import mint, ops

from ...core.call import Call
from ...core.routes import Launch
from .. import carried
from ..inference import CARRIER_RANK, Signature
from ..outputs import padded
from ..private_api import device_target, dtype_of
from ..private_capture import inlined
from ..tuples import as_tuple, bare_if_single, pairwise
from .checking import check_on_card


def element_count(shape: Sequence[int]) -> int:
    count = 1
    for size in shape:
        count = count * size
    return count


def _ask(call: Call, question: str = "carrier", answer_length: int = CARRIER_RANK, on_host: bool = False) -> Launch:
    """The graph function that checks the call as it runs, and returns the answer."""
    signature = Signature.of(call, carried.carried_names(call, True))
    variables = [each for each in call.operator.settings if each.name in signature.carried]
    fits_a_shape = all(each.length or not each.sequence for each in variables)
    if device_target() == "Ascend" and fits_a_shape and not on_host:
        return check_on_card(signature, question, answer_length)
    check = carried.run_time_check(signature, question, answer_length)

    def ask_the_host(tensors: Any, settings: Any) -> Any:
        return check(tensors, settings)[1]

    return ask_the_host


def _shapes_from_host(call: Call, question: str, ranks: Sequence[int]) -> Launch:
    ends = tuple(itertools.accumulate(ranks))
    spans, check = tuple(zip((0, *ends), ends, strict=False)), _ask(call, question, ends[-1])

    def shapes(tensors: Any, settings: Any) -> Any:
        sizes, results = check(tensors, settings), ()  # type: tuple[Any, Any]
        for span in spans:
            results = results + (sizes[span[0] : span[1]],)
        return results

    return shapes


def checked_first(call: Call, run: Launch, on_host: bool = False) -> Launch:
    """A detour may reshape, which would hide sizes that do not fit. So those that are not known yet are checked."""
    if call.is_static():
        return run
    check = _ask(call, on_host=on_host)

    @inlined
    def checked(tensors: Any, settings: Any) -> Any:
        return run((ops.depend(tensors[0], check(tensors, settings)),) + tensors[1:], settings)

    return checked


def unless_empty(call: Call, launch: Launch, when_empty: Launch) -> Launch:
    checked, signature = checked_first(call, when_empty), Signature.of(call, carried.carried_names(call, True))
    pack, unpack = carried.packer(signature), signature.unpacker()
    unknown = tuple(
        (index, axis)
        for index, spec in enumerate(call.arguments)
        for axis, size in enumerate(spec and spec.shape or ())
        if size is None
    )

    @inlined
    def guarded(tensors: Any, settings: Any) -> Any:
        zero_sizes = 0
        for place in unknown:
            zero_sizes = zero_sizes + 1 // (1 + tensors[place[0]].shape[place[1]])  # 1 for a size of 0, and else 0

        numbers = pack(settings)  # A branch cannot be handed settings that hold None.

        def if_empty() -> Any:
            results = checked(tensors, unpack(numbers))
            return ops.depend(results, results)  # Or an unused result becomes 0, which the other branch does not join.

        def otherwise() -> Any:
            return launch(tensors, unpack(numbers))

        return ops.switch(zero_sizes > 0, if_empty, otherwise)()

    return guarded


def _zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    return mint.zeros(shape, dtype=dtype)


def output_shapes(call: Call) -> Launch:
    known = tuple(call.shape(name) for name in call.outputs)

    def constant(tensors: Any, settings: Any) -> Any:
        return known

    return (
        _shapes_from_host(call, "outputs", list(map(len, known))) if any(None in each for each in known) else constant
    )


def zeros(call: Call) -> Launch:
    """Every output as zeros: a sum over nothing."""
    shapes, dtypes = output_shapes(call), tuple(dtype_of(spec.dtype) for spec in call.outputs.values())

    def run(tensors: Any, settings: Any) -> Any:
        return bare_if_single(pairwise(_zeros, shapes(tensors, settings), dtypes))

    return padded(call, run)


def shaped_like(result: Any, model: Any) -> Any:
    """The shape is read after `result` is made. One that is read before a branch loses its constants behind it."""
    return result if model is None else ops.reshape(result, ops.depend(model, result).shape)


def at_full_rank(call: Call, run: Launch) -> Launch:
    """Gives tensors of unknown rank their highest one. MindSpore misreads shapes of unknown length, even silently."""
    inputs = call.operator.inputs_for(len(call.arguments))
    ranks = [each.ranks[-1] for each in inputs if each.name in call.inputs]
    shapes, count = _shapes_from_host(call, "inputs", ranks), len(ranks)
    of_any_rank = {each.name: index for index, each in enumerate(inputs) if len(each.ranks) > 1}
    models = tuple(of_any_rank.get(each.like, -1) for each in call.operator.outputs)

    @inlined
    def launch(tensors: Any, settings: Any) -> Any:
        reshaped = pairwise(ops.reshape, tensors[:count], shapes(tensors, settings))
        results = as_tuple(run(reshaped + tensors[count:], settings))
        like: tuple[Any, ...] = ()
        for index in models:
            like = like + (None if index < 0 else tensors[index],)
        return bare_if_single(pairwise(shaped_like, results, like))

    return launch
