"""What a user passed to `shard`, in a form that copies, pickles and is a constant in a graph."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from mindspore import Layout

from ..core.declaration import Operator
from ..core.frozen import frozen
from ..core.settings import integers
from .mesh import Mesh, read_layout


class Strategy(NamedTuple):
    """Per tensor, None or an entry per dimension: the mesh axes that split it or, without a mesh, how many ways."""

    mesh: Mesh | None = None
    inputs: tuple[Any, ...] = ()
    outputs: tuple[Any, ...] = ()
    per_rank: bool = False

    @property
    def is_given(self) -> bool:
        return any(entry is not None for entry in self.inputs + self.outputs)

    def dumps(self) -> str:
        return json.dumps(self)

    @staticmethod
    def loads(text: str | None) -> Strategy:
        if text is None:
            return Strategy()
        mesh, *rest = frozen(json.loads(text))
        return Strategy(mesh and Mesh(*mesh), *rest)


def parse_strategy(operator: Operator, in_strategy: Any, out_strategy: Any, per_rank: bool) -> Strategy:
    label = operator.label
    if operator.variadic and _is_wrapped(in_strategy):
        in_strategy = in_strategy[0]
    meshes: set[Mesh | None] = set()

    def entry(argument: str, value: Any) -> Any:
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

    def entries(argument: str, values: Any, most: int | None) -> tuple[Any, ...]:
        if values is not None and not isinstance(values, (tuple, list)):
            raise TypeError(f"{label}: {argument} must be a tuple with an item per tensor, got {type(values).__name__}")
        if values and most is not None and len(values) > most:
            raise ValueError(f"{label}: {argument} must have at most {most} items, one per tensor, got {len(values)}")
        return tuple(entry(argument, value) for value in values or ())

    inputs = entries("in_strategy", in_strategy, None if operator.variadic else len(operator.inputs))
    outputs = entries("out_strategy", out_strategy, len(operator.outputs))
    if len(meshes) > 1:
        raise ValueError(f"{label}: a strategy must be all tuples, or all Layouts of one device matrix with one naming")
    return Strategy(next(iter(meshes), None), inputs, outputs, per_rank)


def _is_wrapped(strategy: Any) -> bool:
    """MindSpore's form for a tuple input: `((first, second),)`."""
    if not isinstance(strategy, (tuple, list)) or len(strategy) != 1 or not isinstance(strategy[0], (tuple, list)):
        return False
    return any(isinstance(each, (tuple, list, Layout)) for each in strategy[0])
