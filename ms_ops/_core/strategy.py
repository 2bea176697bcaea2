"""What a user passed to `shard`, in a form that copies, pickles and is a constant in a graph."""

from __future__ import annotations

import json
from typing import NamedTuple

from .identity import frozen
from .mesh import Axes, Mesh

# For one axis of a tensor: the mesh axes that split it or, without a mesh, into how many parts.
Split = Axes | int
Entry = tuple[Split, ...] | None


class Strategy(NamedTuple):
    """For each tensor, None or how each of its axes is split."""

    mesh: Mesh | None = None
    inputs: tuple[Entry, ...] = ()
    outputs: tuple[Entry, ...] = ()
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
        strategy = Strategy._make(frozen(json.loads(text)))  # type: ignore[arg-type]
        return strategy._replace(mesh=strategy.mesh and Mesh(*strategy.mesh))
