"""The rule engine: from a call and a strategy to every tensor's layout and the sums that are needed."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from .call import Call, Shape
from .dimensions import leading_name
from .mesh import Axes, Mesh, Splits
from .schema import DIFFERENTIABLE, Steps
from .splits import is_whole, split_dims
from .strategy import Strategy


@dataclass(frozen=True)
class Sharding:
    """By tensor name. `partial` holds the mesh axes to sum an output, or an input's gradient, over."""

    call: Call
    mesh: Mesh
    splits: dict[str, Splits]
    partial: dict[str, Axes]
    local_shapes: dict[str, Shape]
    windows: Axes

    def global_shape(self, name: str) -> Shape:
        pairs = zip(self.local_shapes[name], self.splits[name], strict=True)
        return tuple(size and size * self.mesh.parts(axes) for size, axes in pairs)

    @property
    def exchange(self) -> Axes:
        """The mesh axes along which the operator exchanges rows."""
        dims, exchanged = self.call.rule.dims, self.call.rule.exchanged
        pairs = (pair for name in self.call.inputs for pair in zip(dims[name], self.splits[name], strict=True))
        return next((axes for dim, axes in pairs if dim in exchanged), ())

    def repeats(self, output: str) -> Axes:
        """The mesh axes that split other tensors, and along which every card computes the same part of this output."""
        used = {axis for splits in self.splits.values() for mesh_axes in splits for axis in mesh_axes}
        own = {axis for mesh_axes in (*self.splits[output], self.partial[output]) for axis in mesh_axes}
        return tuple(axis for axis in self.mesh.names if axis in used - own)

    def window_steps(self, rank: int) -> Steps | None:
        """What `rank` runs on its shards in place of the operator, if the windowed dimension is split."""
        rule, on_window = self.call.rule, self.call.operator.on_window
        if not self.windows:
            return None
        if on_window is None:
            self.call.refuse(f"{rule.windowed} can be split only if the operator has an on_window")
        holder = next(name for name in self.splits if rule.windowed in rule.dims[name])
        length = self.local_shapes[holder][rule.dims[holder].index(rule.windowed)]
        assert length is not None
        start = self.mesh.part_of(rank, self.windows) * length
        return replace(on_window, fixed={**on_window.fixed, "window": (start, start + length)})


def shard(call: Call, strategy: Strategy, cards: int | None, partial: Mapping[str, Axes] | None = None) -> Sharding:
    """`partial` names the inputs that are themselves partial sums."""
    try:
        return _shard(call, strategy, cards, partial)
    except ValueError as refusal:
        if call.rule.otherwise:
            with contextlib.suppress(ValueError):
                return shard(replace(call, rule=call.rule.otherwise), strategy, cards, partial)
        raise refusal


def _shard(call: Call, strategy: Strategy, cards: int | None, partial: Mapping[str, Axes] | None) -> Sharding:
    rule = call.rule
    if not rule.dims:
        call.refuse("a tensor of unknown rank cannot be sharded; give its rank to set_inputs")
    if rule.group and call.settings[rule.group] is not None:
        call.refuse(
            f"{rule.group} is for each rank's own tensors: eagerly, in a graph without auto-parallel, or inside an "
            "ops.Morph. For the whole tensors of auto-parallel, leave it out and call shard()."
        )
    mesh, axes, windows = split_dims(call, strategy if strategy.is_given else _batch_split(call, strategy, cards))
    mesh = mesh.filling(call.operator.label, cards)
    tensors = call.inputs | call.outputs
    splits = {name: tuple(axes.get(str(dim), ()) for dim in rule.dims[name]) for name in tensors}

    def divided(name: str, shape: Shape, by: Splits) -> Shape:
        for axis, (size, mesh_axes) in enumerate(zip(shape, by, strict=True)):
            parts = mesh.parts(mesh_axes)
            if size is None and windows and rule.dims[name][axis] == rule.windowed:
                call.refuse(f"axis {axis} ({rule.windowed}) of {name} needs a static size to be split into windows")
            if (size or 0) % parts:
                call.refuse(
                    f"axis {axis} of {name} has size {size}, which does not divide into {parts} parts. Split it fewer "
                    "ways, or pad it."
                )
        return tuple(size and size // mesh.parts(each) for size, each in zip(shape, by, strict=True))

    local_shapes = {name: divided(name, call.shape(name), splits[name]) for name in call.inputs}
    local = call.with_shapes(local_shapes)
    # The whole operator gives every row of a derived dimension, and a rank keeps its window of them.
    cut = {rule.windowed: windows} if rule.windowed in call.derived_dims() else {}
    for name in call.outputs:
        local_shapes[name] = divided(name, local.shape(name), tuple(cut.get(str(dim), ()) for dim in rule.dims[name]))

    summed = {axis for dim in rule.summed for axis in (windows if dim == rule.windowed else axes.get(dim, ()))}
    used = {axis for each in splits.values() for mesh_axes in each for axis in mesh_axes}
    inherited = _inherited(call, mesh, used, partial or {})

    def lacking(name: str, among: set[str]) -> Axes:
        own = {axis for mesh_axes in splits[name] for axis in mesh_axes}
        return tuple(axis for axis in mesh.names if axis in among - own)

    sums = {name: lacking(name, used) if spec.dtype in DIFFERENTIABLE else () for name, spec in call.inputs.items()}
    sums |= {name: lacking(name, summed | inherited) for name in call.outputs}
    for each in call.declared_outputs:
        if each.written and sums[each.name]:
            call.refuse(f"{each.name} is written in place, so nothing that it is a sum over may be split")
    return Sharding(call, mesh, splits, sums, local_shapes, windows)


def _batch_split(call: Call, strategy: Strategy, cards: int | None) -> Strategy:
    """For a call that nobody sharded: the first axis of the first input if that is free, or else nothing."""
    rule, lead = call.rule, next(iter(call.inputs))
    dims = rule.dims[lead]
    if not dims or cards is None:
        return strategy
    batch = rule.like.get(str(dims[0]), leading_name(dims[0]))
    allowed = not is_whole(rule, batch) and batch != rule.windowed
    if strategy.per_rank:  # a sort per rank is what was asked for, so a batch that does not divide is an error
        allowed = True
    elif not call.is_static or call.sizes.get(str(batch), 1) % cards:
        allowed = False
    return strategy._replace(mesh=None, inputs=((cards if allowed else 1, *[1] * (len(dims) - 1)),), outputs=())


def _inherited(call: Call, mesh: Mesh, used: set[str], partial: Mapping[str, Axes]) -> set[str]:
    """A sum of partial sums is a partial sum. No other operator may be given one."""
    given = {name: set(partial.get(name, ())) for name in call.inputs}
    axes = set().union(*given.values())
    for name, own in given.items():
        if own - set(mesh.names) or own & used:
            call.refuse(f"{name} can be a partial sum only over mesh axes that split nothing, got {sorted(own)}")
        if own and not (call.operator.linear and all(other == axes for other in given.values())):
            call.refuse(f"{name} is a partial sum over {', '.join(sorted(own))}. All-reduce it first.")
    return axes
