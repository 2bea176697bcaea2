"""Working on shards eagerly, where MindSpore shards nothing by itself."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from mindspore import Tensor, float32, mint
from mindspore.mint import distributed

from .._core.call import Call, Shape, resolve
from .._core.mesh import Axes, Mesh
from .._core.precision import Precision, cast_arguments
from .._core.schema import DIFFERENTIABLE, Declaration
from .._core.settings import parse_settings
from .._core.sharding import Sharding, shard
from .._core.splits import split_dims
from .._core.strategy import Entry, Strategy
from . import dtensors
from .casting import shielded
from .collectives import group_of, world
from .eager_calls import arguments_of
from .local import write_share
from .private_api import EagerFunction, is_recording_gradients, needs_gradient
from .values import Values, cast, returned, start_plan


def _buffer_for(tensor: Tensor) -> Tensor:
    """Collectives write in place, and the CPU has no `clone`."""
    return mint.empty(tensor.shape, dtype=tensor.dtype)


class _Sum(EagerFunction):
    """Every rank gets the sum, and so has its whole gradient."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, group: str) -> Tensor:
        context.group = group
        total = _buffer_for(tensor).copy_(tensor.contiguous())
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Shared.apply(gradient, context.group), None


class _Shared(EagerFunction):
    """Every rank uses the tensor for its own part, so their gradients add up."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, group: str) -> Tensor:
        context.group = group
        return tensor

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(gradient, context.group), None


class _Repeated(EagerFunction):
    """Several ranks compute it, and each has its whole gradient. So each passes on a share, for `_Shared` to add up."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, ranks: int) -> Tensor:
        context.ranks = ranks
        return _buffer_for(tensor).copy_(tensor.contiguous())  # The caller could not write to `tensor` itself.

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return (gradient.astype(float32) / context.ranks).astype(gradient.dtype), None


def run_on_shards(
    operator: Declaration,
    tensors: Sequence[object],
    settings: Sequence[object],
    strategy: Strategy,
    precision: Precision,
) -> object:
    if not strategy.is_given:
        raise ValueError(f"{operator.label}: on_shards needs to know the split, so call shard() first")
    if dtensors.any_among(tensors):
        dtensors.refuse(f"{operator.label}.on_shards")
    (rank, cards), (arguments, casts) = world(), cast_arguments(operator, arguments_of(tensors), precision)
    local = resolve(operator, arguments, parse_settings(operator, settings))
    _check_equal_windows(local, strategy, rank, cards)
    sharding = _sharding(_telling_call(local, tensors, strategy), strategy, cards)
    if told := _with_whole_tensors_stated(sharding, tensors, strategy, rank):
        sharding = _sharding(_telling_call(local, tensors, told), told, cards)
    source, parameters, values = start_plan(local, compiled=False)

    def across(function: type[EagerFunction], values: Values, names: Iterable[str]) -> Values:
        sums = {name: axes for name in names if (axes := sharding.partial.get(name)) and 0 not in local.shape(name)}
        groups = {name: source.constant(group_of(sharding.mesh.peers(rank, axes))) for name, axes in sums.items()}
        return values | {name: source.call(function.apply, values[name], group) for name, group in groups.items()}

    values = across(_Shared, cast(source, values, casts.inputs), local.inputs)
    results = across(_Sum, write_share(source, sharding, rank, range(cards), values), local.results)
    for name, spec in local.outputs.items():
        if is_recording_gradients() and spec.dtype in DIFFERENTIABLE and name in results and sharding.repeats(name):
            results[name] = source.call(
                _Repeated.apply, results[name], str(sharding.mesh.parts(sharding.repeats(name)))
            )
    result = returned(source, local, values, cast(source, results, casts.outputs))
    return shielded(precision, source.function(f"{operator.label}_on_shards", parameters, result))(*tensors, *settings)


def _sharding(local: Call, strategy: Strategy, cards: int) -> Sharding:
    """By whichever of the operator's rules gives the shards that this rank holds."""
    whole = _global_call(local, strategy)
    sharding = shard(whole, strategy, cards)
    while sharding.call.rule.otherwise and any(local.shape(n) != sharding.local_shapes[n] for n in local.inputs):
        sharding = shard(replace(whole, rule=sharding.call.rule.otherwise), strategy, cards)
    return sharding


def _with_whole_tensors_stated(
    sharding: Sharding, tensors: Sequence[object], strategy: Strategy, rank: int
) -> Strategy | None:
    """For a tensor without a strategy whose `within` dimension is too short to divide among the ranks.

    Its shape does not show whether it is a shard or the whole, so the ranks compare its values. Only the gradient of
    an input that they share depends on the answer.
    """
    call, dims, mesh = sharding.call, sharding.call.rule.dims, sharding.mesh
    given: dict[str, Any] = dict(zip((each.name for each in call.declared_inputs), tensors, strict=True))
    entries = dict(itertools.zip_longest(given, strategy.inputs))
    for inner, outer in call.rule.within.items() if is_recording_gradients() else ():
        holders = [name for name in call.inputs if inner in dims[name]]
        shared = [name for name in call.inputs if not {inner, outer} & set(dims[name]) and needs_gradient(given[name])]
        if not shared or not holders or any(entries[name] is not None for name in holders):
            continue
        name, axis = holders[0], dims[holders[0]].index(inner)
        splits = sharding.splits[name]
        if (sharding.local_shapes[name][axis] or 0) % mesh.parts(splits[axis]) == 0:
            continue
        values = given[name].asnumpy()
        own = Tensor([zlib.crc32(values.tobytes()) if values.any() else -1 - rank])  # Zeros add to no gradient.
        distinct = len({each.item() for each in all_parts(own, mesh, rank, splits[axis])})
        if distinct == 1:
            whole = tuple(() if at == axis else axes for at, axes in enumerate(splits))
            entries[name] = whole if strategy.mesh else tuple(map(mesh.parts, whole))
            return strategy._replace(inputs=tuple(entries.values()))
        if distinct < mesh.parts(splits[axis]):
            call.refuse(f"only some ranks hold the same {name}, and the gradient of {shared[0]} needs its strategy")
    return None


def _without_splits_of_ones(local: Call, strategy: Strategy) -> Strategy:
    """A shard of size 1 looks broadcast. So its stated split is checked against the whole call, and not this one."""

    def cleared(name: str, entry: Entry) -> Entry:
        dims = local.rule.dims[name] if name in local.inputs else ()
        if entry is None or len(entry) != len(dims):
            return entry
        unsplit = () if strategy.mesh else 1
        return tuple(unsplit if dim == 1 else split for dim, split in zip(dims, entry, strict=True))

    names = itertools.chain((each.name for each in local.declared_inputs), itertools.repeat(""))
    return strategy._replace(inputs=tuple(map(cleared, names, strategy.inputs)))


def _check_equal_windows(local: Call, strategy: Strategy, rank: int, cards: int) -> None:
    """A rank finds its window from its own length, so with unequal lengths it would silently take the wrong rows."""
    dim = local.rule.windowed
    if not dim or dim in local.derived_dims():
        return
    mesh, _, windows = split_dims(local, _without_splits_of_ones(local, strategy))
    if windows:
        parts = all_parts(Tensor([local.sizes[dim]]), mesh.filling(local.operator.label, cards), rank, windows)
        lengths = [each.item() for each in parts]
        if len(set(lengths)) > 1:
            local.refuse(
                f"the ranks must hold equal shares of the {dim}, got {lengths}. For unequal ones, tell the "
                "function which part is this rank's, with a row_range or position_ids."
            )


def _telling_call(local: Call, tensors: Sequence[object], strategy: Strategy) -> Call:
    """The call of a rank whose shapes show which of the inputs without a strategy are broadcast.

    A shard of size 1 does not show it. The answer decides whose gradients are summed, so all ranks must give the same.
    """
    declared = local.declared_inputs
    unclear = [
        each.name
        for each, tensor, entry in itertools.zip_longest(declared, tensors, strategy.inputs[: len(declared)])
        if each.may_broadcast and entry is None and is_recording_gradients() and needs_gradient(tensor)
    ]
    if not unclear:
        return local
    problem = f"a shard of size 1 does not show whether {unclear[0]} is split or broadcast. Give its strategy."
    if _without_splits_of_ones(local, strategy) != strategy:
        local.refuse(problem)
    (rank, cards), (mesh, axes, _) = world(), split_dims(local, strategy)
    splitting = tuple(name for name in mesh.names if any(name in split for split in axes.values()))
    if not splitting:
        return local
    own = Tensor([size for name in local.inputs for size in local.shape(name)])
    for theirs in all_parts(own, mesh.filling(local.operator.label, cards), rank, splitting):
        sizes = iter(theirs.asnumpy().tolist())
        call = local.with_shapes({name: tuple(next(sizes) for _ in local.shape(name)) for name in local.inputs})
        is_broadcast = any(1 in call.rule.dims[name] for name in unclear)
        if not is_broadcast or all(call.sizes.get(dim) != 1 for dim, split in axes.items() if split):
            return call
    local.refuse(problem)


def _global_call(local: Call, strategy: Strategy) -> Call:
    """The call that these shards make up. A stated split is believed, and an inferred one follows the local shapes."""
    names = [each.name for each in local.declared_inputs]
    stated = {name: entry for name, entry in zip(names, strategy.inputs, strict=False) if entry is not None}
    parts = {
        name: [each if isinstance(each, int) else (strategy.mesh or Mesh((), ())).parts(each) for each in entry]
        for name, entry in stated.items()
    }
    if left_out := [name for name in local.inputs if name not in stated]:
        # A shard's size does not say whether the whole divides, so it must not decide.
        sizes = {dim: size for dim, size in local.sizes.items() if dim not in local.rule.within}
        mesh, axes, _ = split_dims(replace(local, sizes=sizes), _without_splits_of_ones(local, strategy))
        for name in left_out:
            parts[name] = [mesh.parts(axes.get(str(dim), ())) for dim in local.rule.dims[name]]

    def whole(name: str) -> Shape:
        shape = local.shape(name)
        if len(parts[name]) != len(shape):
            local.refuse(
                f"the strategy for {name} must have {len(shape)} entries, one per axis, got {len(parts[name])}"
            )
        return tuple(size and size * count for size, count in zip(shape, parts[name], strict=True))

    return local.with_shapes({name: whole(name) for name in local.inputs})


def all_parts(tensor: Tensor, mesh: Mesh, rank: int, axes: Axes) -> list[Tensor]:
    peers = mesh.peers(rank, axes)
    received = [_buffer_for(tensor) for _ in peers]
    if tensor.size:
        distributed.all_gather(received, tensor, group=group_of(peers))
    return [received[peers.index(peer)] for peer in sorted(peers, key=lambda peer: mesh.part_of(peer, axes))]
