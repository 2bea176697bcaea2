"""Working on shards eagerly, where MindSpore shards nothing by itself."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from mindspore import Layout, Tensor, mint, ops
from mindspore.mint import distributed

from ..backends.dispatch import eager_call
from ..backends.outputs import padded, unpadded
from ..backends.private_api import EagerFunction, any_needs_gradient, is_recording_gradients
from ..backends.tuples import as_tuple, bare_if_single
from ..core.call import Call, TensorSpec, resolve
from ..core.declaration import Operator
from .engine import shard
from .groups import group_of, world
from .mesh import Axes, Mesh, Splits, read_layout
from .splits import split_dims
from .strategy import Strategy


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


def run_on_shards(operator: Operator, tensors: Sequence[Any], settings: Sequence[Any], strategy: Strategy) -> Any:
    if not strategy.is_given:
        raise ValueError(f"{operator.label}: on_shards needs to know the split, so call shard() first")
    rank, cards = world()
    local = eager_call(operator, tensors, settings)
    _check_equal_windows(local, strategy, rank, cards)
    sharding = shard(_global_call(_telling_call(local, tensors, strategy), strategy), strategy, cards)

    def across(function: Any, name: str, tensor: Tensor) -> Tensor:
        axes = sharding.partial.get(name)
        return function.apply(tensor, group_of(sharding.mesh.peers(rank, axes))) if axes and tensor.size else tensor

    def launch(tensors: Any, settings: Any) -> Any:
        results = as_tuple(unpadded(local, sharding.local_launch(rank))(tensors, settings))
        return bare_if_single(tuple(across(_Sum, *pair) for pair in zip(local.outputs, results, strict=True)))

    inputs = zip(operator.inputs_for(len(tensors)), tensors, strict=True)
    return padded(local, launch)(tuple(across(_Shared, each.name, tensor) for each, tensor in inputs), settings)


def _check_equal_windows(local: Call, strategy: Strategy, rank: int, cards: int) -> None:
    """A rank finds its window from its own length, so with unequal lengths it would silently take the wrong rows."""
    dim = local.rule.windowed
    if not dim or dim in local.derived_dims():
        return
    mesh, _, windows = split_dims(local, strategy)
    if windows:
        parts = _all_parts(Tensor([local.sizes[dim]]), mesh.filling(local.operator.label, cards), rank, windows)
        lengths = [each.item() for each in parts]
        if len(set(lengths)) > 1:
            local.refuse(
                f"the ranks must hold equal shares of the {dim}, got {lengths}. For unequal windows, call the "
                "function that takes a row_range."
            )


def _telling_call(local: Call, tensors: Sequence[Any], strategy: Strategy) -> Call:
    """The call of a rank whose shapes show which of the inputs without a strategy are broadcast.

    A shard of size 1 does not show it. The answer decides whose gradients are summed, so all ranks must give the same.
    """
    declared = local.operator.inputs_for(len(tensors))
    unclear = [
        each.name
        for each, tensor, entry in itertools.zip_longest(declared, tensors, strategy.inputs[: len(declared)])
        if each.may_broadcast and entry is None and is_recording_gradients() and any_needs_gradient(tensor)
    ]
    if not unclear:
        return local
    (rank, cards), (mesh, axes, _) = world(), split_dims(local, strategy)
    splitting = tuple(name for name in mesh.names if any(name in split for split in axes.values()))
    if not splitting:
        return local
    own = Tensor([size for name in local.inputs for size in local.shape(name)])
    for theirs in _all_parts(own, mesh.filling(local.operator.label, cards), rank, splitting):
        sizes = iter(theirs.asnumpy().tolist())
        arguments = [
            spec and spec._replace(shape=tuple(next(sizes) for _ in spec.shape or ())) for spec in local.arguments
        ]
        call = resolve(local.operator, arguments, list(local.settings.values()))
        is_broadcast = any(1 in call.rule.dims[name] for name in unclear)
        if not is_broadcast or all(call.sizes.get(dim) != 1 for dim, split in axes.items() if split):
            return call
    local.refuse(f"a shard of size 1 does not show whether {unclear[0]} is split or broadcast. Give its strategy.")


def _global_call(local: Call, strategy: Strategy) -> Call:
    """The call that these shards make up. A stated split is believed, and an inferred one follows the local shapes."""
    names = [each.name for each in local.operator.inputs_for(len(local.arguments))]
    stated = {name: entry for name, entry in zip(names, strategy.inputs, strict=False) if entry is not None}
    parts = {
        name: [each if strategy.mesh is None else strategy.mesh.parts(each) for each in entry]
        for name, entry in stated.items()
    }
    if left_out := [name for name in local.inputs if name not in stated]:
        mesh, axes, _ = split_dims(local, strategy)
        for name in left_out:
            parts[name] = [mesh.parts(axes.get(str(dim), ())) for dim in local.rule.dims[name]]

    def whole(name: str) -> TensorSpec:
        shape = local.shape(name)
        if len(parts[name]) != len(shape):
            local.refuse(
                f"the strategy for {name} must have {len(shape)} entries, one per axis, got {len(parts[name])}"
            )
        return TensorSpec(
            local.inputs[name].dtype, tuple(size and size * n for size, n in zip(shape, parts[name], strict=True))
        )

    arguments = [whole(name) if name in local.inputs else None for name in names]
    return resolve(local.operator, arguments, list(local.settings.values()))


def _placed(label: str, tensor: Tensor, layout: Layout) -> tuple[int, Mesh, Splits]:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{label}: tensor must be a Tensor, got {type(tensor).__name__}")
    if not isinstance(layout, Layout):  # one tuple alone does not say which ranks hold which part
        raise TypeError(f"{label}: layout must be a Layout, got {layout!r}. infer_layout turns tuples into Layouts.")
    (rank, cards), (mesh, splits) = world(), read_layout(label, layout)
    if len(splits) != tensor.ndim:
        raise ValueError(f"{label}: layout must have {tensor.ndim} entries for shape {tensor.shape}, got {len(splits)}")
    return rank, mesh.filling(label, cards), splits


def local_shard(tensor: Tensor, layout: Layout) -> Tensor:
    """Cuts this rank's shard out of a whole tensor, without communication.

    Args:
        tensor: The whole tensor, the same on every rank.
        layout: A `mindspore.Layout` with an entry per axis, such as one from `infer_layout`.

    Returns:
        A view of `tensor`.

    Raises:
        TypeError: If `layout` is not a Layout.
        ValueError: If `layout` does not fit the tensor or the number of ranks.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.parallel.local_shard(ms.Tensor([1, 2]), ms.Layout((1,), ("dp",))("dp")).shape
        (2,)
    """
    rank, mesh, splits = _placed("local_shard", tensor, layout)
    for axis, mesh_axes in enumerate(splits):
        size, parts = tensor.shape[axis], mesh.parts(mesh_axes)
        length, left_over = divmod(size, parts)
        if left_over:
            raise ValueError(f"local_shard: axis {axis} of size {size} does not divide into {parts} parts")
        if mesh_axes:
            tensor = mint.narrow(tensor, axis, mesh.part_of(rank, mesh_axes) * length, length)
    return tensor


def gather_shards(tensor: Tensor, layout: Layout) -> Tensor:
    """Puts the ranks' shards together again. Every rank must call it. No gradient flows through it.

    Args:
        tensor: This rank's shard. All shards have one shape.
        layout: A `mindspore.Layout` with an entry per axis.

    Returns:
        The whole tensor, on every rank.

    Raises:
        TypeError: If `layout` is not a Layout.
        ValueError: If `layout` does not fit the tensor or the number of ranks.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.parallel.gather_shards(ms.Tensor([1, 2]), ms.Layout((1,), ("dp",))("dp")).shape
        (2,)
    """
    rank, mesh, splits = _placed("gather_shards", tensor, layout)
    tensor = ops.stop_gradient(tensor)
    for axis, mesh_axes in enumerate(splits):
        if mesh_axes:
            tensor = mint.cat(_all_parts(tensor.contiguous(), mesh, rank, mesh_axes), axis)
    return tensor


def _all_parts(tensor: Tensor, mesh: Mesh, rank: int, axes: Axes) -> list[Tensor]:
    peers = mesh.peers(rank, axes)
    received = [_buffer_for(tensor) for _ in peers]
    if tensor.size:
        distributed.all_gather(received, tensor, group=group_of(peers))
    return [received[peers.index(peer)] for peer in sorted(peers, key=lambda peer: mesh.part_of(peer, axes))]
