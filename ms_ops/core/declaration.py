"""The data that declares an operator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from .routes import Build, Routes

if TYPE_CHECKING:
    from .call import Call

FLOATS = ("float32", "float16", "bfloat16")

# A dimension's name, or 1 for a broadcast axis, which has none.
Dim = str | int


def numbered_axes(rank: int) -> tuple[str, ...]:
    return tuple(f"axis {axis}" for axis in range(rank))


@dataclass(frozen=True)
class Input:
    """A tensor argument. `dtypes` lists the allowed ones, or names an earlier input whose dtype it shares."""

    name: str
    dtypes: tuple[str, ...] | str
    ranks: Sequence[int]
    optional: bool = False
    written: bool = False  # in place; only the first input may be
    precise: bool = False  # mixed precision never rounds it, and it may be float32 beside half precision
    # The inputs whose gradients depend on its values, if not all do. Otherwise autograd does not keep it.
    saved_for: tuple[str, ...] | None = None
    may_broadcast: bool = False  # an axis of size 1 stands for any size
    grows_at_end: bool = False  # where axes of size 1 can be added without changing its meaning


@dataclass(frozen=True)
class Output:
    """A result with the dtype of the input `like`, or else `dtype`. It is None when the input `needs` is."""

    name: str
    like: str = ""
    dtype: str = ""
    needs: str = ""


@dataclass(frozen=True)
class Setting:
    """An argument that is not a tensor.

    `parse` returns the canonical value, or raises TypeError or ValueError with the words that follow "must be".
    A `mutable` setting is an int, or with `sequence` several, that a graph may learn only at run time.
    A `per_step` one is expected to change with every eager call, so no primitive is built around its value.
    """

    name: str
    parse: Callable[[Any], Any]
    mutable: bool = False
    per_step: bool = False
    sequence: bool = False
    length: int | None = None  # of a sequence, if that is fixed


@dataclass(frozen=True)
class Rule:
    """The dimension names of every tensor, as in einsum. A name that is neither whole nor summed is free.

    Splitting `windowed` runs the operator's `on_window`. The whole names in `per_rank` may be split together by a Cell
    that asks for one independent call per rank. `like` maps a name to another that it may turn out to be.
    """

    dims: Mapping[str, tuple[Dim, ...]]
    whole: tuple[str, ...] = ()
    summed: tuple[str, ...] = ()
    windowed: str = ""
    per_rank: tuple[str, ...] = ()
    numbering: str = ""  # the tensor of indices that each such independent call counts from 0
    like: Mapping[str, str] = field(default_factory=dict)
    note: str = ""  # closes the message about a shape that does not fit


@dataclass(frozen=True)
class Kernel:
    """A CPU kernel and how the operator's arguments reach it.

    `inputs` and `outputs` name a tensor for each of the kernel's slots, or None for an unused slot; left empty, they
    are the operator's own. `settings` gives each kernel setting the name of one of the operator's, a constant, or
    a function of all of the operator's. A kernel that `checks_contents` may refuse what a tensor holds.
    """

    name: str
    inputs: tuple[str | None, ...] = ()
    outputs: tuple[str | None, ...] = ()
    settings: Mapping[str, str | int | Callable[[Mapping[str, Any]], int]] = field(default_factory=dict)
    checks_contents: bool = False


@dataclass(frozen=True, eq=False)
class Operator:
    """Everything that shared code knows of an operator.

    `rule` sees a call whose ranks are known. `check` sees it with the inputs' sizes bound; it refuses what the names
    cannot express and derives the other sizes. `backward(tensors, settings, outputs, gradients)` returns one gradient
    or None per input, and has to compile in graph mode. It may read integer outputs, but not float ones, which the
    caller is free to overwrite. A `variadic` operator takes any number of its one input.
    `on_window(tensors, settings, (start, end))` does the work of one window of the rule's windowed dimension.
    `builtin` makes an unsharded call of MindSpore's own primitives, where auto-parallel could not plan ours. A pipeline
    needs it for a call that writes, and for one with tensors of several stages, which must stay one tuple.
    """

    name: str
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    rule: Callable[[Call], Rule]
    kernel: Kernel
    ascend: Routes
    backward: Callable[..., tuple[Any, ...]]
    settings: tuple[Setting, ...] = ()
    check: Callable[[Call], None] | None = None
    on_window: Callable[..., Any] | None = None
    composition: Build | None = None
    builtin: Build | None = None
    variadic: bool = False
    fresh: bool = False  # two equal calls must not share one result
    linear: bool = False  # in all inputs together, so that it may be given partial sums
    public_name: str = ""  # for messages, where several operators serve one function

    def __post_init__(self) -> None:
        OPERATORS[self.name] = self

    @property
    def label(self) -> str:
        return self.public_name or self.name

    def inputs_for(self, count: int) -> tuple[Input, ...]:
        """The inputs of a call with `count` tensors."""
        if not self.variadic:
            return self.inputs
        (each,) = self.inputs
        first = replace(each, name=f"{each.name}[0]")
        return (first, *(replace(each, name=f"{each.name}[{i}]", dtypes=first.name) for i in range(1, count)))


def composite(name: str, **fields: Any) -> Operator:
    """An operator whose `composition` makes it of others on every device. Its gradient is that of the composition."""
    return Operator(name, kernel=Kernel(""), ascend=Routes(None), backward=lambda *_: (), **fields)


OPERATORS: dict[str, Operator] = {}
