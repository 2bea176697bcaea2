"""A grid of cards, and who is where in it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Axes = tuple[str, ...]
# For each dimension of a tensor, the mesh axes that split it, outermost first.
Splits = tuple[Axes, ...]

_REPLICAS = "ms_ops replicas"


class Mesh(NamedTuple):
    sizes: tuple[int, ...]
    names: Axes

    @property
    def cards(self) -> int:
        return math.prod(self.sizes)

    def parts(self, axes: Sequence[str]) -> int:
        return math.prod(self.sizes[self.names.index(axis)] for axis in axes)

    def filling(self, label: str, cards: int | None) -> Mesh:
        """Spare cards repeat the work. They go innermost, where MindSpore puts them for its own operators."""
        if cards is not None and cards % self.cards:
            raise ValueError(f"{label}: the strategy uses {self.cards} cards, which must divide the {cards} there are")
        spare = (cards or self.cards) // self.cards
        return self if spare == 1 and self.sizes else Mesh((*self.sizes, spare), (*self.names, _REPLICAS))

    def part_of(self, rank: int, axes: Sequence[str]) -> int:
        """Which part of a dimension that `axes` split is on `rank`."""
        place = dict(zip(self.names, np.unravel_index(rank, self.sizes), strict=True))
        part = 0
        for axis in axes:
            part = part * self.parts([axis]) + int(place[axis])
        return part

    def peers(self, rank: int, axes: Sequence[str]) -> tuple[int, ...]:
        """The ranks that differ from `rank` along `axes` alone, in ascending order."""
        place = np.unravel_index(rank, self.sizes)
        index = tuple(slice(None) if name in axes else at for name, at in zip(self.names, place, strict=True))
        return tuple(np.arange(self.cards).reshape(self.sizes)[index].ravel().tolist())
