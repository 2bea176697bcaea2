"""The data that declares an operator. `ms_ops.library` exports the classes that users fill in."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from .aclnn_binding import AclnnBinding
    from .call import Call
    from .cpu_binding import CpuBinding

FLOATS = ("float32", "float16", "bfloat16")
DIFFERENTIABLE = (*FLOATS, "float64", "complex64")
DTYPES = (*FLOATS, "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
DTYPES += ("bool", "complex64")
MAX_RANK = 8
# The output of one element that a primitive has if its operator only writes in place.
PLACEHOLDER = "done"

# A dimension's name, a product of names and numbers such as "2*h", or a fixed size.
Dim = str | int
Function = Callable[..., object]


@dataclass(frozen=True, kw_only=True)
class Input:
    """What a tensor argument must be, beyond its shape.

    Attributes:
        dtypes: The allowed dtypes. With neither this nor `like`, any dtype is, but such inputs must agree if floating.
        like: An earlier input whose dtype this one must have.
        ranks: The allowed ranks, if fewer than the rule allows. A rule that is a function allows 0 to 8.
        precise: Mixed precision never rounds it, and it may be float32 beside half precision.
        saved_for: The inputs whose gradients need its values, if not all do. Otherwise backward sees only its shape.
        may_broadcast: An axis of size 1 stands for any size. A rule that is a string says so with `?`.
        pads_at: Where axes of size 1 can be added without changing its meaning, or the rank of any output that is not
            shaped like an input. Without it, an Ascend graph that does not know its rank runs the body.
    """

    dtypes: Sequence[str] | None = None
    like: str | None = None
    ranks: Sequence[int] | None = None
    precise: bool = False
    saved_for: Sequence[str] | None = None
    may_broadcast: bool = False
    pads_at: Literal["start", "end"] | None = None


@dataclass(frozen=True, kw_only=True)
class Output:
    """What a result is, beyond its shape.

    Attributes:
        dtype: Its dtype. With neither this nor `like`, that of the first floating input, or else of the first input.
        like: The input whose dtype it has. If that is a list, so is this output.
        needs: An optional input. Without that input, this output is None.
        scratch: Memory that an aclnn function insists on. Nobody else computes or returns it.
    """

    dtype: str | None = None
    like: str | None = None
    needs: str | None = None
    scratch: bool = False


@dataclass(frozen=True)
class Setting:
    """What an argument that is not a tensor must be, where its annotation does not say enough.

    Attributes:
        parse: Returns the value as None, a bool, number or str, or a tuple of them, and must accept its own result.
            It refuses by raising TypeError or ValueError with the words that follow "must be".
        variable: It is an int or a sequence of ints that a graph may learn only as it runs. Eagerly, one plan serves
            all its values, so it may change with every call. A sequence may also come as a tensor.
        length: Of a variable sequence, if that is fixed.
    """

    parse: Callable[[object], object] | None = None
    variable: bool = field(default=False, kw_only=True)
    length: int | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Rule:
    """The dimensions of one call's tensors. Equal names have equal sizes. A name that is not listed is never split.

    Attributes:
        dims: For each tensor, an entry per axis. A list's entry serves the members that lack their own, as "xs[0]".
        split: Names that may be split, and that every output has.
        summed: Names that may be split. An output that lacks one is a sum over it.
        independent: Names that may be split. An output that lacks one does not depend on it.
        windowed: A name that may be split, with each rank running the operator's `on_window` for its part.
        per_rank: Names that a Cell with `per_rank=True` may split together, making one separate call per rank.
        numbering: The tensor of indices that each such separate call counts from 0.
        group: A setting that is None, or names the communication group within which the operator exchanges rows.
        exchanged: Maps a name to another, over some of whose cards it may be split. Those cards become the `group`.
        like: Maps a name to another that is always split in the same way.
        within: Maps a name to an `independent` one, over some or none of whose cards it may be split. If the strategy
            does not say, it is split like that one where its size divides, and else not at all.
        otherwise: A second rule for the same shapes, which serves the splits that this one refuses.
        note: Closes the message about a shape that does not fit.
    """

    dims: Mapping[str, Sequence[Dim]]
    split: Sequence[str] = field(default=(), kw_only=True)
    summed: Sequence[str] = field(default=(), kw_only=True)
    independent: Sequence[str] = field(default=(), kw_only=True)
    windowed: str = field(default="", kw_only=True)
    per_rank: Sequence[str] = field(default=(), kw_only=True)
    numbering: str = field(default="", kw_only=True)
    group: str = field(default="", kw_only=True)
    exchanged: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    like: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    within: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    otherwise: Rule | None = field(default=None, kw_only=True)
    note: str = field(default="", kw_only=True)


@dataclass(frozen=True)
class Size:
    """In `fixed`, the size of a named dimension. Unlike `call.sizes`, it also serves a graph with dynamic shapes."""

    dim: str


class Target(Protocol):
    """The Ascend chip and the CANN installation that a call is planned for."""

    chip: str  # "910B", "910_93" or "950"

    def has_function(self, name: str) -> bool:
        """Whether CANN's libraries hold this aclnn function."""

    def lacks_kernel(self, call: Call) -> bool:
        """Whether the operator's own aclnn function is missing, or is not for this chip."""


@dataclass(frozen=True, kw_only=True)
class DeclaredInput(Input):
    name: str
    parameter: str  # differs from `name` for a member of a list
    ranks: Sequence[int]
    optional: bool
    is_list: bool
    written: bool


@dataclass(frozen=True, kw_only=True)
class DeclaredOutput(Output):
    name: str
    parameter: str
    is_list: bool
    written: bool  # it is the input of the same name


@dataclass(frozen=True, kw_only=True)
class DeclaredSetting(Setting):
    name: str
    parse: Callable[[object], object]
    is_sequence: bool = False
    annotation: object = None  # None if `parse` is the author's, and may change the type


@dataclass(frozen=True)
class Steps:
    """A function made of other operators, which takes its arguments by name from a call and from `fixed`."""

    function: Function
    parameters: Mapping[str, inspect.Parameter]
    fixed: Mapping[str, object] = field(default_factory=dict)
    widen: bool | Callable[[Call], bool] = False


@dataclass(frozen=True)
class Detour:
    name: str
    reason: str
    when: Callable[[Call, Target], bool]
    steps: Steps
    eager_only: bool = False


@dataclass(eq=False, kw_only=True)
class Declaration:
    """Everything that shared code knows of an operator. The fields from `backward` on are added after the decorator."""

    name: str
    label: str
    signature: inspect.Signature
    inputs: tuple[DeclaredInput, ...]
    outputs: tuple[DeclaredOutput, ...]
    scratch: tuple[DeclaredOutput, ...]
    settings: tuple[DeclaredSetting, ...]
    rule: Callable[[Call], Rule]
    check: Callable[[Call], None] | None
    body: Steps
    fresh: bool
    linear: bool
    zero_when_empty: bool
    static_ranks: bool

    backward: Steps | None = None
    cpu_kernel: CpuBinding | None = None
    aclnn: AclnnBinding | None = None
    detours: tuple[Detour, ...] = ()
    on_window: Steps | None = None
    across_stages: Steps | None = None
    revision: int = 0  # counts those additions, so that nothing made before one is used after it

    def __post_init__(self) -> None:
        self.list_count = sum(each.is_list for each in self.inputs)
        self.is_in_place = any(each.written for each in self.inputs)
        self.parameters = tuple(each.name for each in self.inputs) + tuple(each.name for each in self.settings)

    @property
    def is_only_a_body(self) -> bool:
        return not (self.backward or self.cpu_kernel or self.aclnn or self.is_in_place)

    @property
    def differentiable_outputs(self) -> tuple[DeclaredOutput, ...]:
        return tuple(each for each in self.outputs if each.dtype in (None, *DIFFERENTIABLE))

    def with_later_settings(self, stored: Sequence[object]) -> tuple[object, ...]:
        """A pickle or a MindIR file lacks the settings that the operator has gained since. They get their defaults."""
        later = ((each, self.signature.parameters[each.name].default) for each in self.settings[len(stored) :])
        with_defaults = itertools.takewhile(lambda pair: pair[1] is not inspect.Parameter.empty, later)
        return (*stored, *(each.parse(default) for each, default in with_defaults))

    def list_length(self, count: int) -> int:
        """In a call with `count` tensors, absent ones included. All lists of a call are equally long."""
        return (count - len(self.inputs)) // self.list_count + 1 if self.list_count else 0

    def inputs_for(self, count: int) -> tuple[DeclaredInput, ...]:
        """The inputs of a call with `count` tensors, with each list replaced by its members."""
        if not self.list_count:
            return self.inputs
        lists, members = {each.name for each in self.inputs if each.is_list}, list[DeclaredInput]()
        for each in self.inputs:
            like = f"{each.like}[0]" if each.like in lists else each.like
            members.append(replace(each, name=f"{each.name}[0]" if each.is_list else each.name, like=like))
            for index in range(1, self.list_length(count) if each.is_list else 0):
                members.append(replace(each, name=f"{each.name}[{index}]", dtypes=None, like=f"{each.name}[0]"))
        return tuple(members)

    def outputs_for(self, count: int, scratch: bool = False) -> tuple[DeclaredOutput, ...]:
        declared = self.scratch if scratch else self.outputs
        if not self.list_count:
            return declared
        return tuple(
            replace(each, name=f"{each.name}[{index}]") if each.is_list else each
            for each in declared
            for index in range(self.list_length(count) if each.is_list else 1)
        )
