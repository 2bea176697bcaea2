"""Collectives for operators that send rows between the ranks of a named group, eagerly and in graphs."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, communication, int64, mint, ops
from mindspore.mint import distributed

from .._core.call import Argument, TensorSpec
from .._core.schema import Function
from .private_api import (
    EagerFunction,
    GradientMarker,
    Planner,
    device_target,
    dtype_of,
    is_compiling,
    tensor_to_tuple,
    tuple_to_tensor,
    zero_gradient,
)
from .source import Source, tuple_of
from .values import depend, stop_gradient

_LONGEST_DESCRIPTION = 252  # bytes


@ops.constexpr
def place_in(group: str) -> tuple[int, int]:
    """This rank's number in the communication group, and the group's size."""
    if not communication.GlobalComm.INITED:
        raise RuntimeError(f"ms_ops: the group {group!r} needs `mindspore.communication.init()` first")
    return communication.get_rank(group), communication.get_group_size(group)


def all_gather(vector: Tensor, group: str) -> Tensor:
    """A matrix with each rank's vector as a row. No gradient passes it."""
    ranks, length = place_in(group)[1], vector.shape[0]
    if is_compiling():
        return _all_gather_of(group)(stop_gradient(vector)).reshape((ranks, length))
    return _gathered_eagerly(vector, ranks, group)


@ops.constexpr
def _all_gather_of(group: str) -> ops.Primitive:
    _require_a_card()
    return ops.AllGather(group)


def _gathered_eagerly(vector: Tensor, ranks: int, group: str) -> Tensor:
    if device_target() == "CPU":
        rows = [mint.empty(vector.shape, dtype=vector.dtype) for _ in range(ranks)]
        distributed.all_gather(rows, vector, group=group)
        return Tensor(np.stack([each.asnumpy() for each in rows]))
    rows = mint.empty((ranks * vector.shape[0],), dtype=vector.dtype)
    distributed.all_gather_into_tensor(rows, vector, group=group)
    return rows.reshape((ranks, vector.shape[0]))


def _require_a_card() -> None:
    if device_target() != "Ascend":
        raise RuntimeError("ms_ops: on CPU, ranks exchange rows only eagerly, and not in a graph")


@ops.constexpr(reuse_result=False)
def require_agreement(label: str, description: str, group: str) -> None:
    """Raises ValueError on every rank unless all give the same text. A graph asks while it compiles."""
    if os.environ.get("MS_SIMULATION_LEVEL"):  # which has no other ranks
        return
    # The message has one length whatever the text, or the ranks that disagree would hang in this very exchange.
    text = description.encode()
    message = hashlib.sha256(text).digest()[:4] + text[:_LONGEST_DESCRIPTION].ljust(_LONGEST_DESCRIPTION)
    rows = _gathered_eagerly(Tensor(np.frombuffer(message, np.int32).copy()), place_in(group)[1], group).asnumpy()
    if (other := next((at for at, row in enumerate(rows) if (row != rows[0]).any()), None)) is not None:
        first, second = (rows[at, 1:].tobytes().decode(errors="replace").strip() for at in (0, other))
        raise ValueError(
            f"{label}: the ranks of {group!r} must agree, but rank 0 has {first} and rank {other} has {second}"
        )


def all_to_all(rows: Tensor, sent: Tensor, received: Tensor, group: str) -> Tensor:
    """Sends `sent[r]` consecutive rows to each rank r, and returns `received[r]` from each, end to end.

    The counts are int64 tensors on the host, and any may be 0. It is differentiable, and every rank must then take the
    gradient.
    """
    return _planner(group, (), rows)(rows, sent, received)


class _AllToAll(EagerFunction):
    @staticmethod
    def forward(context: Any, rows: Tensor, sent: list[int], received: list[int], group: str) -> Tensor:
        context.way_back = received, sent, group
        if device_target() == "CPU":
            return _by_broadcasts(rows, sent, group)
        result = mint.empty((sum(received), *rows.shape[1:]), dtype=rows.dtype)
        distributed.all_to_all_single(result, rows.contiguous(), received, sent, group)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _AllToAll.apply(gradient, *context.way_back), None, None, None


def _by_broadcasts(rows: Tensor, sent: list[int], group: str) -> Tensor:
    """MindSpore has neither all-to-all nor a working send on CPU. Each rank broadcasts the rows that leave it."""
    rank, ranks = place_in(group)
    counts, own = _gathered_eagerly(Tensor(sent, int64), ranks, group).asnumpy(), rows.asnumpy()
    np.fill_diagonal(counts, 0)
    before, staying, after = np.split(own, [sum(sent[:rank]), sum(sent[: rank + 1])])
    pieces = []
    for source, leaving in enumerate(counts.tolist()):
        shape = (sum(leaving), *own.shape[1:])
        message = Tensor.from_numpy(np.concatenate([before, after]) if source == rank else np.empty(shape, own.dtype))
        if message.size:
            distributed.broadcast(message, distributed.get_global_rank(group, source), group)
        pieces.append(staying if source == rank else message.asnumpy()[sum(leaving[:rank]) : sum(leaving[: rank + 1])])
    return Tensor.from_numpy(np.concatenate(pieces))


def _eagerly(group: str, *_: object) -> Function:
    return lambda rows, sent, received: _AllToAll.apply(rows, sent.tolist(), received.tolist(), group)


def _in_a_graph(group: str, settings: object, arguments: Sequence[Argument]) -> Function:
    _require_a_card()
    (rows,) = arguments
    if not isinstance(rows, TensorSpec) or not rows.shape:
        raise ValueError(f"ms_ops: rows that ranks exchange must be a tensor of a known rank above 0, got {rows}")
    return _graph_function(group, rows.dtype, len(rows.shape))


@functools.cache
def _graph_function(group: str, dtype: str, axes: int) -> Function:
    primitive, ranks = ops.AlltoAllV(group), place_in(group)[1]

    def write(source: Source, rows: str, sent: str, received: str) -> str:
        width = source.let(" * ".join(["1", *(f"{rows}.shape[{axis}]" for axis in range(1, axes))]))
        sent, received = (source.call(tensor_to_tuple, each) for each in (sent, received))
        lengths = (tuple_of(f"{each}[{at}] * {width}" for at in range(ranks)) for each in (sent, received))
        flat = source.call(
            primitive,
            source.call(ops.reshape, rows, f"({rows}.shape[0] * {width},)"),
            *(source.call(tuple_to_tensor, each, source.constant(int64)) for each in lengths),
        )
        count = source.let(" + ".join(f"{received}[{at}]" for at in range(ranks)))
        shape = source.let(f"({count},) + {rows}.shape[1:]")
        # A rank that receives nothing gets a result of rank 0, with one element.
        empty = source.branch(
            lambda: source.call(
                depend, source.call(mint.zeros, shape, f"dtype={source.constant(dtype_of(dtype))}"), flat
            )
        )
        filled = source.branch(lambda: source.call(ops.reshape, flat, shape))
        return source.let(f"{source.call(ops.switch, f'{count} * {width} == 0', empty, filled)}()")

    backward = Source()
    gradients = [backward.call(zero_gradient, f"marked[{at}]") for at in range(4)]
    gradients[1] = write(backward, "dout[0]", "marked[3]", "marked[2]")
    marker = GradientMarker(backward.function("bprop", ["marked", "out", "dout"], f"({tuple_of(gradients)},)"))
    forward = Source()
    sent, received = (forward.call(stop_gradient, name) for name in ("sent", "received"))
    result = forward.call(stop_gradient, write(forward, forward.call(stop_gradient, "rows"), sent, received))
    marked = forward.call(marker, tuple_of([result, "rows", sent, received]))
    return forward.function("all_to_all", ["rows", "sent", "received"], f"{marked}[0]")


_planner = Planner("plan_all_to_all", _eagerly, _in_a_graph)
