"""Writes what a graph needs when sizes or settings are known only as it runs.

The sizes are worked out on the host: `Tensor.size` would launch a kernel, and `min` and `max` would leave the graph.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from mindspore import float32, int64, mint, ops

from .._core.call import Call
from .._core.identity import Identity
from . import native
from .inference import END_OF_SHAPE, NUMBER_RANGE
from .private_api import (
    CheckOnCard,
    HostCheck,
    device_target,
    dtype_of,
    tensor_to_tuple,
    tuple_to_tensor,
    zero_gradient,
)
from .source import Source, tuple_of
from .values import Values, bare_if_single, depend, named_results, stop_gradient, variable_numbers

_DOES_NOTHING = "aclnnInplaceZero"  # when it is given a tensor without elements
_DERIVED_DIMS_AT_UNKNOWN_RANK = 4


@functools.lru_cache(256)
def _host_check(identity: Identity, question: str, length: int) -> HostCheck:
    return HostCheck(f"{native.library_path('cpu')}:MsOpsCheck", identity, question, length)


@functools.lru_cache(256)
def _card_check(identity: Identity, question: str, length: int) -> CheckOnCard:
    source, inputs = Source(), [f"t{index}" for index in range(identity.tensor_count + 2)]
    bprop = source.function(
        "bprop", [*inputs, "out", "dout"], tuple_of([source.call(zero_gradient, each) for each in inputs])
    )
    return CheckOnCard(native.library_path("ascend"), _DOES_NOTHING, identity, f"{question} {length}", bprop)


def _ask(source: Source, call: Call, values: Values, question: str, length: int, on_host: bool = False) -> str:
    """Checks the call as it runs. The result is the answer to a question of `inference`, as a tuple."""
    identity, tensors = Identity.of(call), [values[name] for name in call.inputs]
    variables = identity.declared_variables()
    if device_target() == "Ascend" and not on_host and all(each.length or not each.is_sequence for each in variables):
        # Shape inference sees only shapes, so the variables and the answer travel as those of empty tensors.
        numbers = source.let(variable_numbers(call, values))
        sizes = (f"{numbers}[{at}] % {NUMBER_RANGE}" for at in range(sum(each.length or 1 for each in variables)))
        empty = source.call(mint.zeros, tuple_of(["0", *sizes]), f"dtype={source.constant(float32)}")
        text = source.constant(f"{call.operator.name} {_DOES_NOTHING} t0\n")
        answer = source.call(_card_check(identity, question, length), empty, *tensors, text)
        return source.let(f"{source.call(stop_gradient, answer)}.shape[1:]")
    # Without lengths, because a graph may keep a stale len().
    described = "".join(f"{each}.shape + ({END_OF_SHAPE},) + " for each in tensors) + variable_numbers(call, values)
    numbers = source.call(tuple_to_tensor, described, source.constant(int64))
    answer = source.call(_host_check(identity, question, length), numbers)
    return source.call(tensor_to_tuple, source.call(stop_gradient, answer))


def ask_derived_shape(source: Source, call: Call, values: Values, on_host: bool = False) -> str:
    length = 1 + (len(call.derived_dims()) if call.rule.dims else _DERIVED_DIMS_AT_UNKNOWN_RANK)
    return _ask(source, call, values, f"derived{length}", length, on_host)


def ask_shapes(source: Source, call: Call, values: Values, question: str, ranks: Sequence[int]) -> list[str]:
    ends = list(itertools.accumulate(ranks))
    sizes = _ask(source, call, values, question, ends[-1])
    return [source.let(f"{sizes}[{start}:{end}]") for start, end in zip([0, *ends], ends, strict=False)]


def checked_first(
    source: Source, call: Call, values: Values, on_host: bool = False
) -> tuple[Values, Callable[[str], str] | None]:
    """Steps may reshape, which would hide sizes that do not fit. So those that are not known yet are checked.

    Returns the values to go on with, and a function that gives the size of a dimension that no input has.
    """
    if call.is_static:
        return values, None
    answer = ask_derived_shape(source, call, values, on_host)
    # Not one that is written, which has to stay the Parameter that it is.
    first = next((name for name in call.inputs if name not in call.written), None)
    checked = {first: source.call(depend, values[first], answer)} if first else {}
    return values | checked, lambda dim: source.let(f"{answer}[{1 + call.derived_dims().index(dim)}]")


def write_zeros(source: Source, call: Call, values: Values) -> Values:
    """Every output as zeros: a sum over nothing."""
    known = [call.shape(name) for name in call.outputs]
    if any(None in shape for shape in known):
        answers = ask_shapes(source, call, values, "outputs", list(map(len, known)))
        shapes = [  # What is known stays a constant, or the rest of the graph would not know it either.
            tuple_of(f"{answer}[{axis}]" if size is None else str(size) for axis, size in enumerate(shape))
            for answer, shape in zip(answers, known, strict=True)
        ]
    else:
        shapes = list(map(source.constant, known))
    return {
        name: source.call(mint.zeros, shape, f"dtype={source.constant(dtype_of(spec.dtype))}")
        for (name, spec), shape in zip(call.outputs.items(), shapes, strict=True)
    }


def unless_empty(
    source: Source, call: Call, values: Values, launch: Callable[[], Values], when_empty: Callable[[], Values]
) -> Values:
    unknown = [(name, axis) for name in call.inputs for axis, size in enumerate(call.shape(name)) if size is None]
    # Each term is 1 for a size of 0, and else 0.
    zero_sizes = source.let("0")
    for name, axis in unknown:
        zero_sizes = source.let(f"{zero_sizes} + 1 // (1 + {values[name]}.shape[{axis}])")

    def if_empty() -> str:
        results = source.let(bare_if_single(when_empty().values()))
        return source.call(depend, results, results)  # Or an unused one becomes 0, which the other does not join.

    branches = source.branch(if_empty), source.branch(lambda: bare_if_single(launch().values()))
    return named_results(
        source, call.results, source.let(f"{source.call(ops.switch, f'{zero_sizes} > 0', *branches)}()")
    )
