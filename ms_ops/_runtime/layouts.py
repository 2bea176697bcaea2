"""Between MindSpore's `Layout` and tuples of split counts, and our `Strategy`."""

from __future__ import annotations

from mindspore import Layout

from .._core.mesh import Axes, Mesh, Splits
from .._core.schema import Declaration
from .._core.settings import integers
from .._core.strategy import Entry, Strategy


def layout_of(mesh: Mesh, splits: Splits) -> Layout:
    entries = [axes if len(axes) > 1 else axes[0] if axes else "None" for axes in splits]
    return Layout(mesh.sizes, mesh.names)(*entries)


def read_layout(label: str, layout: Layout) -> tuple[Mesh, Splits]:
    try:
        fields = layout.to_dict()
    except ValueError:
        raise ValueError(f"{label}: a Layout must be called with one axis name per dimension first") from None
    if fields["interleaved_parallel"]:
        raise ValueError(f"{label}: a Layout with an 'interleaved_parallel' axis is not supported")
    ranks = fields["rank_list"]
    if ranks != list(range(ranks[0], ranks[0] + len(ranks))):
        raise ValueError(f"{label}: MindSpore ignores an operator's rank_list, so it must be consecutive, got {ranks}")
    mesh = Mesh(fields["device_matrix"], fields["alias_name"])
    if not all(size > 0 for size in mesh.sizes):
        raise ValueError(f"{label}: a Layout's device matrix must be positive, got {mesh.sizes}")

    def axes(entry: int | tuple[int, ...]) -> Axes:  # MindSpore numbers the axes from the right
        numbers = entry if isinstance(entry, tuple) else (entry,)
        return tuple(mesh.names[-1 - number] for number in numbers if number >= 0 and mesh.sizes[-1 - number] > 1)

    return mesh, tuple(map(axes, fields["tensor_map"]))


def parse_strategy(operator: Declaration, in_strategy: object, out_strategy: object, per_rank: bool) -> Strategy:
    label = operator.label
    if operator.list_count and isinstance(in_strategy, (tuple, list)):
        in_strategy = [member for each in in_strategy for member in (each if _is_wrapped(each) else [each])]
    meshes: set[Mesh | None] = set()

    def entry(argument: str, value: object) -> Entry:
        if value is None:
            return None
        if isinstance(value, Layout):
            mesh, splits = read_layout(label, value)
            meshes.add(mesh)
            return splits
        meshes.add(None)
        problem = f"{label}: each item of {argument} must be a Layout, a tuple of positive ints or None, got {value!r}"
        try:
            factors = integers(value, "")
        except TypeError:
            raise TypeError(problem) from None
        if min(factors, default=1) < 1:
            raise ValueError(problem)
        return factors

    def entries(argument: str, values: object, most: int | None) -> tuple[Entry, ...]:
        if values is not None and not isinstance(values, (tuple, list)):
            raise TypeError(f"{label}: {argument} must be a tuple with an item per tensor, got {type(values).__name__}")
        if values and most is not None and len(values) > most:
            raise ValueError(f"{label}: {argument} must have at most {most} items, one per tensor, got {len(values)}")
        return tuple(entry(argument, value) for value in values or ())

    inputs = entries("in_strategy", in_strategy, None if operator.list_count else len(operator.inputs))
    outputs = entries(
        "out_strategy", out_strategy, None if any(each.is_list for each in operator.outputs) else len(operator.outputs)
    )
    if len(meshes) > 1:
        raise ValueError(f"{label}: a strategy must be all tuples, or all Layouts of one device matrix with one naming")
    return Strategy(next(iter(meshes), None), inputs, outputs, per_rank)


def _is_wrapped(entry: object) -> bool:
    """MindSpore's form for a list of tensors: `(first, second)` as one item."""
    return isinstance(entry, (tuple, list)) and any(isinstance(each, (tuple, list, Layout)) for each in entry)
