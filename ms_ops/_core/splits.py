"""Works out which mesh axes split each named dimension, and refuses what the rule forbids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from .call import Call
from .dimensions import leading_name
from .mesh import Axes, Mesh
from .schema import Dim, Rule
from .strategy import Split, Strategy


class _Claim(NamedTuple):
    """What a strategy says about one axis of one tensor."""

    tensor: str
    axis: int
    dim: Dim
    split: Split

    def __str__(self) -> str:
        named = isinstance(self.dim, str) and self.dim != f"axis {self.axis}" and "axis" not in self.dim
        return f"axis {self.axis}{f' ({self.dim})' if named else ''} of {self.tensor}"

    @property
    def is_split(self) -> bool:
        return self.split not in ((), 1)

    @property
    def how(self) -> str:
        if not self.is_split:
            return "not split"
        return f"split {self.split} ways" if isinstance(self.split, int) else f"split over {', '.join(self.split)}"


def _claims(call: Call, strategy: Strategy) -> Iterator[_Claim]:
    inputs = [each.name for each in call.declared_inputs]
    if len(strategy.inputs) > len(inputs):
        call.refuse(f"in_strategy must have at most {len(inputs)} items, one per tensor, got {len(strategy.inputs)}")
    outputs = [each.name for each in call.declared_outputs]
    for name, entry in [*zip(inputs, strategy.inputs, strict=False), *zip(outputs, strategy.outputs, strict=False)]:
        if entry is not None and (name in call.inputs or name in call.outputs):
            dims = call.rule.dims[name]
            if len(entry) != len(dims):
                call.refuse(f"the strategy for {name} must have {len(dims)} entries, one per axis, got {len(entry)}")
            yield from (_Claim(name, axis, *pair) for axis, pair in enumerate(zip(dims, entry, strict=True)))


def _same_dims(call: Call, per_rank: bool) -> dict[str, str]:
    """Names that must be split like another."""
    together = call.rule.per_rank if per_rank else ()
    products = {str(dim): str(leading_name(dim)) for dims in call.rule.dims.values() for dim in dims if "*" in str(dim)}
    return products | dict(call.rule.like) | dict.fromkeys(together[1:], together[0] if together else "")


def is_whole(rule: Rule, dim: Dim) -> bool:
    return dim not in (*rule.split, *rule.summed, *rule.independent, *rule.exchanged, *rule.within, rule.windowed)


def _agreed(call: Call, strategy: Strategy) -> dict[str, Any]:
    rule, same = call.rule, _same_dims(call, strategy.per_rank)
    first: dict[str, _Claim] = {}
    # A rank learns its part of a dimension only from an input, or as a window.
    learnable = {same.get(str(dim), dim) for name in call.inputs for dim in rule.dims[name]} | {rule.windowed}
    for claim in _claims(call, strategy):
        if not isinstance(claim.dim, str):
            if claim.is_split:
                size = "size 1 and is broadcast" if claim.dim == 1 else f"the fixed size {claim.dim}"
                call.refuse(f"{claim} has {size}, but is {claim.how}. Leave it unsplit.")
            continue
        dim = same.get(claim.dim, claim.dim)
        may_split = (dim in learnable and not is_whole(rule, dim)) or (strategy.per_rank and dim in rule.per_rank)
        if claim.is_split and not may_split:
            fix = "Split another axis."
            if dim in rule.per_rank:
                fix = "Split another axis, or pass per_rank=True to the Cell for a separate call on each rank."
            call.refuse(f"{claim} must be whole on every card, but is {claim.how}. {fix}")
        earlier = first.setdefault(dim, claim)
        if earlier.split != claim.split:
            call.refuse(
                f"{claim} is {claim.how}, but {earlier} is {earlier.how}. Split both alike, or leave {claim.tensor} "
                "out of the strategy to have it inferred."
            )
    return {dim: claim.split for dim, claim in first.items()}


def split_dims(call: Call, strategy: Strategy) -> tuple[Mesh, dict[str, Axes], Axes]:
    """The mesh, the axes that split each dimension, and those of them that cut the windowed one into windows."""
    rule, agreed = call.rule, _agreed(call, strategy)
    nothing = () if strategy.mesh else 1
    group_dim = rule.per_rank[0] if strategy.per_rank and rule.per_rank else ""
    if group_dim:  # each group of cards has rows of its own, and may then cut those into windows
        rows = agreed.get(rule.windowed)
        group = agreed.setdefault(group_dim, rows or nothing)
        agreed[rule.windowed] = nothing if rows is None else _beyond(call, rows, group)

    for inner, outer in rule.within.items():
        _settle_within(call, strategy, agreed, inner, outer)

    if strategy.mesh:
        mesh, axes = strategy.mesh, agreed
    else:
        # This order is the same for the operators of a family, so that one's output suits the next.
        for inner, outer in rule.exchanged.items():
            if agreed.get(outer, 1) % agreed.get(inner, 1):
                _refuse_the_exchange(call, agreed[inner], agreed.get(outer, 1))
            agreed[outer] = agreed.get(outer, 1) // agreed.get(inner, 1)
        is_outermost = all(dims[0] == rule.windowed for dims in rule.dims.values() if rule.windowed in dims)
        order = [group_dim, *[rule.windowed] * is_outermost, *rule.exchanged.values(), *rule.exchanged, *agreed]
        shares = {inner: agreed.pop(inner) for inner in rule.within}
        for inner, outer in rule.within.items():
            if 1 < shares[inner] < agreed[outer]:  # Neighbouring cards then hold the same part of the inner one.
                agreed |= {inner: shares[inner], outer: agreed[outer] // shares[inner]}
                order.insert(order.index(outer), inner)
        names = tuple(dim for dim in dict.fromkeys(order) if agreed.get(dim, 1) > 1)
        mesh, axes = Mesh(tuple(agreed[dim] for dim in names), names), {dim: (dim,) for dim in names}
        axes |= {outer: axes.get(outer, ()) + axes.get(inner, ()) for inner, outer in rule.exchanged.items()}
        for inner, outer in rule.within.items():
            if inner in axes:
                axes[outer] = axes[inner] + axes[outer]
            elif shares[inner] > 1:
                axes[inner] = axes[outer]

    for inner, outer in rule.exchanged.items():
        within = axes.get(inner, ())
        if not set(within) <= set(axes.get(outer, ())) or list(within) != sorted(within, key=mesh.names.index):
            _refuse_the_exchange(call, within, axes.get(outer, ()))

    windows = axes.get(rule.windowed, ())
    if group_dim:
        axes[rule.windowed] = axes.get(group_dim, ()) + windows
    owners: dict[str, str] = {}
    for dim, mesh_axes in axes.items():
        for axis in windows if dim == rule.windowed else () if dim in (*rule.exchanged, *rule.within) else mesh_axes:
            if owners.setdefault(axis, dim) != dim:
                call.refuse(f"the mesh axis {axis} splits both {owners[axis]} and {dim}. Give each its own mesh axis.")
    return (
        mesh,
        axes | {dim: axes.get(other, ()) for dim, other in _same_dims(call, strategy.per_rank).items()},
        windows,
    )


def _settle_within(call: Call, strategy: Strategy, agreed: dict[str, Any], inner: str, outer: str) -> None:
    """Infers whichever of the two the strategy leaves out."""
    nothing: Split = () if strategy.mesh else 1
    of_outer = agreed.setdefault(outer, agreed.get(inner, nothing))
    parts = strategy.mesh.parts(of_outer) if strategy.mesh else of_outer
    of_inner = agreed.setdefault(inner, nothing if call.sizes.get(inner, parts) % parts else of_outer)
    if not (set(of_inner) <= set(of_outer) if strategy.mesh else of_outer % of_inner == 0):
        call.refuse(
            f"the {inner} can be split only among cards that also split the {outer}, but their split is {of_inner} and "
            f"that of the {outer} is {of_outer}. Split both alike, or leave the {inner} whole."
        )


def _refuse_the_exchange(call: Call, of_inner: Split, of_outer: Split) -> NoReturn:
    [(inner, outer)] = call.rule.exchanged.items()
    call.refuse(
        f"the {inner} can be split only among cards that also split the {outer}, in the order of the mesh, but their "
        f"split is {of_inner} and that of the {outer} is {of_outer}. Split the {outer} further."
    )


def _beyond(call: Call, rows: Split, group: Split) -> Split:
    if isinstance(rows, int) and isinstance(group, int) and rows % group == 0:
        return rows // group
    if isinstance(rows, tuple) and isinstance(group, tuple) and rows[: len(group)] == group:
        return rows[len(group) :]
    rule = call.rule
    call.refuse(
        f"with per_rank=True the {rule.windowed} must be split first as the {rule.per_rank[0]} are, {group}, and only "
        f"then further; got {rows}"
    )
