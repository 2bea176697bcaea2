"""Lets every declared operator take and return HyperParallel's DTensors, with layouts from its own rule.

It adds no communication. A sum comes back as Partial, and the gradient of a replicated input is this rank's share of
it, as HyperParallel has it for its own operators.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hyper_parallel import DTensor
from hyper_parallel.core.placement_types import Partial, Replicate, Shard

from .._core.call import Argument, Call, TensorSpec, resolve
from .._core.mesh import Axes, Mesh, Splits
from .._core.precision import Precision, cast_arguments
from .._core.schema import Declaration
from .._core.settings import parse_settings
from .._core.sharding import Sharding, shard
from .._core.strategy import Strategy
from .._runtime import dtensors
from .._runtime.casting import shielded
from .._runtime.eager_calls import arguments_of
from .._runtime.local import write_share
from .._runtime.values import Plan, cast, returned, start_plan

__all__ = ["disable", "enable"]

# For each mesh axis, HyperParallel's Shard, Replicate or Partial.
_Placements = tuple[Any, ...]


def enable() -> None:
    """From now on an eager call that is given a DTensor returns DTensors. A plain Tensor counts as replicated."""
    dtensors.planner = _plan_for


def disable() -> None:
    """DTensors are refused again."""
    dtensors.planner = None


class _Grid(NamedTuple):
    """A DeviceMesh by value. Its own hash looks only at its first and last rank."""

    mesh: Mesh
    ranks: tuple[int, ...]
    rank: int

    @classmethod
    def of(cls, device_mesh: Any) -> _Grid:
        names = device_mesh.mesh_dim_names or [f"mesh axis {axis}" for axis in range(device_mesh.ndim)]
        return cls(Mesh(tuple(device_mesh.mesh_shape), tuple(names)), tuple(device_mesh.rank_list), device_mesh.rank)


def _plan_for(
    operator: Declaration,
    strategy: str | None,
    precision: Precision,
    tensors: Sequence[Any],
    settings: Sequence[object],
) -> Plan:
    device_mesh, *others = (each.device_mesh for each in tensors if isinstance(each, DTensor))
    grid = _Grid.of(device_mesh)
    if other := next((each for each in others if each is not device_mesh and _Grid.of(each) != grid), None):
        raise ValueError(f"{operator.label}: all DTensors must be on one mesh, got {device_mesh} and {other}")
    replicated = (Replicate(),) * len(grid.mesh.sizes)
    placements = tuple(tuple(each.placements) if isinstance(each, DTensor) else replicated for each in tensors)
    shards, parsed = arguments_of(list(map(_shard_of, tensors))), parse_settings(operator, settings)
    plan = _plan(operator, operator.revision, strategy, precision, grid, shards, placements, parsed)
    return functools.partial(plan, device_mesh)


def _shard_of(tensor: Any) -> Any:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


@functools.lru_cache(1024)
def _plan(
    operator: Declaration,
    revision: int,
    of_cell: str | None,
    precision: Precision,
    grid: _Grid,
    shards: tuple[Argument, ...],
    placements: tuple[_Placements, ...],
    settings: tuple[object, ...],
) -> Plan:
    wholes = [_whole(each, placed, grid.mesh) for each, placed in zip(shards, placements, strict=True)]
    arguments, casts = cast_arguments(operator, wholes, precision)
    call = resolve(operator, arguments, settings)
    placed = {each.name: placements[at] for at, each in enumerate(call.declared_inputs) if each.name in call.inputs}
    sharding = _sharding(call, grid.mesh, placed, Strategy.loads(of_cell))

    source, parameters, given = start_plan(call, compiled=False)
    values = given | {name: source.call(_shard_of, given[name]) for name in call.inputs}
    results = write_share(source, sharding, grid.rank, grid.ranks, cast(source, values, casts.inputs))
    results = cast(source, results, casts.outputs)
    for name in (name for name in call.results if name in call.outputs):
        _check_placeable(sharding, name)
        placement = source.constant(_placements_of(sharding.mesh, sharding.splits[name], sharding.partial[name]))
        results[name] = source.call(DTensor.from_local, results[name], "device_mesh", placement)
    result = returned(source, call, given, results)
    return shielded(precision, source.function(f"{operator.label}_on_dtensors", ["device_mesh", *parameters], result))


def _splits(mesh: Mesh, placements: _Placements, rank: int) -> Splits:
    cuts = [(each.dim % rank, name) for name, each in _over_several_cards(mesh, placements) if each.is_shard()]
    return tuple(tuple(name for at, name in cuts if at == axis) for axis in range(rank))


def _over_several_cards(mesh: Mesh, placements: _Placements) -> Iterator[tuple[str, Any]]:
    return ((name, each) for name, each in zip(mesh.names, placements, strict=True) if mesh.parts([name]) > 1)


def _whole(argument: Argument, placements: _Placements, mesh: Mesh) -> Argument:
    if not isinstance(argument, TensorSpec) or argument.shape is None:
        return argument
    pairs = zip(argument.shape, _splits(mesh, placements, len(argument.shape)), strict=True)
    return argument._replace(shape=tuple(size and size * mesh.parts(axes) for size, axes in pairs))


def _placements_of(mesh: Mesh, splits: Splits, partial: Axes = ()) -> _Placements:
    by_name = {name: Shard(axis) for axis, names in enumerate(splits) for name in names}
    return tuple(by_name.get(name, Partial("sum") if name in partial else Replicate()) for name in mesh.names)


def _check_placeable(sharding: Sharding, output: str) -> None:
    for axis, (names, size) in enumerate(zip(sharding.splits[output], sharding.local_shapes[output], strict=True)):
        if len(names) > 1:
            sharding.call.refuse(
                f"axis {axis} of {output} would be split over {names}, but a DTensor has one mesh axis for each"
            )
        if names and size is None:
            sharding.call.refuse(
                f"axis {axis} of {output} would have another size on each rank, which a DTensor cannot describe. Call "
                "this on each DTensor's to_local()."
            )


def _sharding(call: Call, mesh: Mesh, placed: dict[str, _Placements], of_cell: Strategy) -> Sharding:
    """Of a Cell's strategy, only what the DTensors cannot say counts: `per_rank`, and the outputs."""
    if any(each is not None for each in of_cell.outputs) and of_cell.mesh != mesh:
        call.refuse(f"with DTensors, out_strategy must be Layouts of their mesh, {mesh.sizes} named {mesh.names}")
    splits = {name: _splits(mesh, each, len(call.shape(name))) for name, each in placed.items()}
    partial: dict[str, Axes] = {}
    for name, placements in placed.items():
        unreduced = {axis: each for axis, each in _over_several_cards(mesh, placements) if each.is_partial()}
        if others := [each for each in unreduced.values() if not each.is_partial("sum")]:
            call.refuse(f"{name} is {others[0]!r}, which is no sum. Call {name}.reduce_partial() first.")
        partial |= {name: tuple(unreduced)} if unreduced else {}

    def attempt(stated: dict[str, Splits], partial: dict[str, Axes]) -> Sharding:
        inputs = tuple(stated.get(each.name) for each in call.declared_inputs)
        return shard(call, of_cell._replace(mesh=mesh, inputs=inputs), mesh.cards, partial)

    try:
        return attempt(splits, partial)
    except ValueError as error:
        refusal = error
    for stated in _with_fewer_splits(splits):
        try:
            inferred = attempt(stated, {}).splits
        except ValueError:
            continue
        steps = [f"{name}.reduce_partial()" for name in partial]
        changed = {name: _placements_of(mesh, inferred[name]) for name in splits if inferred[name] != splits[name]}
        steps += [f"{name}.redistribute(mesh, {list(placements)})" for name, placements in changed.items()]
        other_way = ", or pass per_rank=True to the Cell for a separate call on each rank" * (
            "per_rank" in str(refusal)
        )
        raise ValueError(f"{str(refusal).partition('. ')[0]}. Call {' and '.join(steps)} first{other_way}.")
    raise refusal


def _with_fewer_splits(splits: dict[str, Splits]) -> Iterator[dict[str, Splits]]:
    """What to try in place of refused splits, the smallest change first. An input that is left out is inferred."""
    yield splits
    yield from ({name: each for name, each in splits.items() if name != left_out} for left_out in reversed(splits))
    first, of_first = next(iter(splits.items()))
    for count in range(len(of_first) + 1):
        for joined in itertools.combinations(range(len(of_first)), count):
            yield {first: tuple(() if axis in joined else names for axis, names in enumerate(of_first))}
