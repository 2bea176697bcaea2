"""How an operator runs on Ascend: one aclnn function, and the detours around what that function gets wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from .chips import Chip

if TYPE_CHECKING:
    from .call import Call

C_TYPES = {
    "tensor": "aclTensor*",
    "tensors": "aclTensorList*",
    "out": "aclTensor*",
    "int": "int64_t",
    "bool": "bool",
    "ints": "aclIntArray*",
    "input_ints": "aclIntArray*",
    "text": "char*",
}
# The kinds of input that have a tensor index in a cached executor.
INDEXED = ("tensor", "tensors", "input_ints")


class Target(Protocol):
    """The chip and the CANN installation that a call is planned for."""

    chip: Chip

    def lacks_function(self, call: Call) -> bool: ...

    def changes_every_step(self, call: Call) -> bool:
        """Whether the operator has already had as many different per-step values as MindSpore should remember."""


@dataclass(frozen=True)
class AllRowsOf:
    """The array (0, number of rows) of an input. It is filled in at the launch, so a graph need not know it."""

    name: str


@dataclass(frozen=True)
class Aclnn:
    """`parameters` lists "<kind> <name>" in C order, with the kinds of C_TYPES.

    A name is one of the operator's, or else a key of `values(call)`. An input that the call does not have is null,
    and an output that it does not have is scratch memory, shaped by the rule.
    """

    function: str
    parameters: str
    values: Callable[[Call], Mapping[str, Any]] = lambda call: {}

    def pairs(self) -> list[tuple[str, str]]:
        return [(kind, name) for kind, name in map(str.split, self.parameters.split(","))]

    def names(self, *kinds: str) -> tuple[str, ...]:
        return tuple(name for kind, name in self.pairs() if kind in kinds)


# `(tensors, settings) -> output or outputs`, with both in the declared order and None for an absent tensor.
Launch = Callable[[Any, Any], Any]
# From a call to a graph function `(tensors, parsed settings) -> results`. It need not be differentiable: the
# operator's own backward is used. It must avoid view operators such as mint.narrow, which break second-order graphs.
Build = Callable[["Call"], Launch]


@dataclass(frozen=True)
class Detour:
    """`applies` says yes whenever the aclnn function might not do, so a detour must also be right where it would."""

    name: str
    reason: str
    applies: Callable[[Call, Target], bool]
    build: Build


@dataclass(frozen=True)
class Routes:
    """The first detour that applies is taken. With an empty input the results are zeros, or `when_empty` gives them."""

    aclnn: Aclnn | None
    detours: tuple[Detour, ...] = ()
    when_empty: Build | None = None


def composed(reason: str, build: Build, also_when_empty: bool = False) -> Routes:
    """For an operator that is always made of MindSpore's. `build` must cope with an unknown rank."""
    detour = Detour("MindSpore's operators", reason, lambda call, target: True, build)
    return Routes(None, (detour,), build if also_when_empty else None)
