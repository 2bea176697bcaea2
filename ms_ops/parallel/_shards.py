"""Cuts whole tensors into shards, and puts them together again."""

from __future__ import annotations

from mindspore import Layout, Tensor, mint, ops

from .._core.mesh import Mesh, Splits
from .._runtime.collectives import world
from .._runtime.layouts import read_layout
from .._runtime.on_shards import all_parts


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
            tensor = mint.cat(all_parts(tensor.contiguous(), mesh, rank, mesh_axes), axis)
    return tensor
