"""Refuses indices that count the rows of one group of ranks where those of another are meant.

A sort with `per_rank=True` numbers each group's rows from 0, and another sort numbers them all. The results look alike,
and a graph does not tell us where a tensor comes from. So each use is compared with the sorts of the same length.
"""

from __future__ import annotations

import collections

from .._core.call import Shape
from .._core.sharding import Sharding
from .private_capture import current_compilation


class _Sorts:
    """By the shape of their indices, into how many groups the sorts of the graph being compiled split the tokens."""

    def __init__(self) -> None:
        self._compilation: object = None
        self._groups: dict[Shape, set[int]] = {}

    def groups(self) -> dict[Shape, set[int]]:
        compilation = current_compilation()
        if compilation is None or compilation != self._compilation:
            self._compilation, self._groups = compilation, collections.defaultdict(set)
        return self._groups


_sorts = _Sorts()


def check_numbering(sharding: Sharding) -> None:
    call, name = sharding.call, sharding.call.rule.numbering
    if name not in sharding.splits:
        return
    groups, sorted_in = sharding.mesh.parts(sharding.splits[name][0]), _sorts.groups()[sharding.global_shape(name)]
    if name in call.outputs:
        sorted_in.add(groups)
    elif sorted_in and groups not in sorted_in:
        call.refuse(
            f"this call takes {name} as {_sorted(groups)}, but the graph makes it {_sorted(min(sorted_in))}. Give the "
            "Cell that sorts and the Cell that undoes it the same per_rank, and the same split of the tokens."
        )


def _sorted(groups: int) -> str:
    return "one sort of all tokens" if groups == 1 else f"{groups} sorts, one per group of ranks"
