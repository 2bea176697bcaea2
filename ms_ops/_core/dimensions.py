"""Rules written as text, such as "x[... 2*h], gamma[h?] -> y[... h]", and what every rule must satisfy."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from .schema import MAX_RANK, Dim, Rule

if TYPE_CHECKING:
    from .call import Call

ANY_AXES = "..."
_NAME = r"[A-Za-z]\w*"
_TENSOR = re.compile(rf"\s*({_NAME})\s*\[([^\[\]]*)\]\s*(?:,|$)")
_WORD = re.compile(rf"(\.\.\.|{_NAME})\??|\d+|({_NAME}|[1-9]\d*)(\*({_NAME}|[1-9]\d*))+")


def numbered_axes(rank: int) -> tuple[str, ...]:
    """The names that `...` gives to axes."""
    return tuple(f"axis {axis}" for axis in range(rank))


def factors(dim: Dim) -> list[Dim]:
    return [int(each) if each.isdigit() else each for each in str(dim).split("*")]


def names_in(dims: Iterable[Dim]) -> set[str]:
    return {each for dim in dims for each in factors(dim) if isinstance(each, str)}


def leading_name(dim: Dim) -> Dim:
    """A product's parts are contiguous only along its first factor, so it is split as that is."""
    return factors(dim)[0] if isinstance(dim, str) and "*" in dim else dim


def as_names(argument: str, names: object) -> tuple[str, ...]:
    if isinstance(names, str):
        raise ValueError(f"{argument} must be a list of names, got the bare string {names!r}; write [{names!r}]")
    if not isinstance(names, (list, tuple, set, frozenset)) or not all(isinstance(each, str) for each in names):
        raise ValueError(f"{argument} must be a list of names, got {names!r}")
    return tuple(names)


def check_rule(rule: Rule, outputs: Collection[str]) -> None:
    """Raises ValueError for a slip that would give a wrong split."""
    if rule.otherwise:
        check_rule(rule.otherwise, outputs)
    listed = {kind: as_names(kind, getattr(rule, kind)) for kind in ("split", "summed", "independent")}
    every_dim = {dim for dims in rule.dims.values() for dim in dims}
    known, kind_of = names_in(every_dim), dict[str, str]()
    exchanged = [name for pair in rule.exchanged.items() for name in pair]
    if exchanged and (len(rule.exchanged) > 1 or not rule.group):
        raise ValueError("exchanged must have one entry, and needs a group")
    others = {"per_rank": as_names("per_rank", rule.per_rank), "windowed": [rule.windowed] * bool(rule.windowed)}
    others |= {"like": list(rule.like.values()), "within": [*rule.within, *rule.within.values()]}
    for kind, names in (listed | others | {"exchanged": exchanged}).items():
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"{kind} names {unknown[0]!r}, but the rule's dimensions are {sorted(known)}")
    for kind, name in ((kind, name) for kind, names in listed.items() for name in names):
        if kind_of.setdefault(name, kind) != kind:
            raise ValueError(f"{name!r} is in both {kind_of[name]} and {kind}")
    if bound := [outer for outer in rule.within.values() if kind_of.get(outer) != "independent"]:
        raise ValueError(f"within needs {bound[0]!r} to be listed in independent")
    for dim in every_dim:
        if inner := [name for name in factors(dim)[1:] if name in kind_of]:
            raise ValueError(f"{inner[0]!r} cannot be split, because its parts are not contiguous in {dim!r}")
    for tensor, dims in rule.dims.items():
        leading = [leading_name(dim) for dim in dims]
        if twice := [name for name in kind_of if leading.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} cannot be split, because {tensor} has it twice")
    for output in outputs:
        own = {rule.like.get(str(dim), leading_name(dim)) for dim in rule.dims[output]}
        if lacked := [name for name in rule.split if name not in own]:
            raise ValueError(
                f"split names {lacked[0]!r}, which the output {output} lacks or may broadcast. If {output} is a sum "
                "over it, list it in summed. Otherwise leave it out, and it stays whole."
            )


def _parse_side(text: str, earlier: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    tensors: dict[str, tuple[str, ...]] = {}
    at = 0
    while text[at:].strip():
        if not (found := _TENSOR.match(text, at)):
            raise ValueError(f"the rule must list tensors as name[dimensions], got {text[at:].strip()!r}")
        name, inside, at = found[1], found[2].strip(), found.end()
        if name in tensors:
            raise ValueError(f"the rule lists {name} twice")
        if inside.startswith("="):
            if (model := {**earlier, **tensors}.get(inside[1:].strip())) is None:
                raise ValueError(f"{name}[{inside}] must name an earlier tensor of the rule")
            tensors[name] = model
            continue
        words = re.sub(r"\s*\*\s*", "*", inside).replace(",", " ").split()
        if bad := [word for word in words if not _WORD.fullmatch(word)]:
            raise ValueError(f"{bad[0]!r} in {name}[{inside}] is no dimension: write h, h?, 3, 2*h, ... or ...?")
        if sum(word.startswith(ANY_AXES) for word in words) > 1:
            raise ValueError(f"{name}[{inside}] has ... twice")
        if earlier and "?" in inside:
            raise ValueError(f"only an input may be broadcast; for an output that is shaped like one, write {name}[=x]")
        # A mark carries its tensor's name, so that `sin[=cos]` is broadcast just where cos is.
        tensors[name] = tuple(word.replace("?", f"?{name}") for word in words)
    return tensors


class TextRule:
    """A rule written as text. Called with a call, it gives that call's `Rule`."""

    def __init__(self, text: str, **listed: Sequence[str]) -> None:
        if text.count("->") != 1:
            raise ValueError(f"the rule must have the form 'x[...] -> y[...]', got {text!r}")
        left, right = text.split("->")
        self.inputs = _parse_side(left, {})
        self.outputs = _parse_side(right, self.inputs)
        if not self.inputs or not self.outputs:
            raise ValueError(f"the rule needs at least one input and one output, got {text!r}")
        for name in self.inputs.keys() & self.outputs.keys():
            if self.inputs[name] != self.outputs[name]:
                raise ValueError(f"{name} is written in place, so it must have the same dimensions on both sides")
        self.names = names_in(word.partition("?")[0] for each in (self.inputs | self.outputs).values() for word in each)
        self._listed = {kind: as_names(kind, names) for kind, names in listed.items()}
        marks = ", where ? marks an axis that may also be 1" if "?" in text else ". Nothing is broadcast"
        self._note = f"The rule is {' '.join(text.split())}{marks}."

    def check(self, outputs: Collection[str], whole: Iterable[str]) -> None:
        if fixed := [name for name in whole if any(name in names for names in self._listed.values())]:
            raise ValueError(f"{fixed[0]!r} cannot be split, because a setting gives its size")
        dims = {name: [word.partition("?")[0] for word in words] for name, words in self.inputs.items()}
        made = names_in(word for words in self.outputs.values() for word in words) - names_in(sum(dims.values(), []))
        if derived := [name for names in self._listed.values() for name in names if name in made]:
            raise ValueError(f"{derived[0]!r} cannot be split, because no input has it")
        dims |= {name: [word for word in words if "?" not in word] for name, words in self.outputs.items()}
        check_rule(Rule(dims, **self._listed), outputs)  # type: ignore[arg-type]

    def underived(self, given: Iterable[str]) -> set[str]:
        """The names whose sizes follow neither from the inputs nor from `given`."""
        words = {word.partition("?")[0] for each in self.inputs.values() for word in each}
        known = set(given)
        for _ in words:
            known |= {name for word in words if len(names_in([word]) - known) == 1 for name in names_in([word])}
        return names_in(word.partition("?")[0] for each in self.outputs.values() for word in each) - known

    def ranks(self, name: str) -> range:
        words = self.inputs[name]
        any_axes = any(word.startswith(ANY_AXES) for word in words)
        return range(len(words) - any_axes, (MAX_RANK if any_axes else len(words)) + 1)

    def may_broadcast(self, name: str) -> bool:
        return any("?" in word for word in self.inputs[name])

    def _any_axes(self, shapes: Mapping[str, Sequence[int | None]]) -> tuple[str, ...]:
        """What `...` stands for, as the first input that has it says."""
        for name, shape in shapes.items():
            for start, word in enumerate(self.inputs[name]):
                if word.startswith(ANY_AXES):
                    return numbered_axes(start + len(shape) - len(self.inputs[name]) + 1)[start:]
        return ()

    def __call__(self, call: Call) -> Rule:
        shapes: dict[str, Sequence[int | None]] = {}
        for each in call.declared_inputs:
            if each.name in call.inputs:
                shapes.setdefault(each.parameter, call.shape(each.name))
        any_axes = self._any_axes(shapes)

        def spelled_out(names: Iterable[str]) -> list[str]:
            split = (word.partition("?") for word in names)
            return [each + mark + by for name, mark, by in split for each in (any_axes if name == ANY_AXES else [name])]

        words = {name: spelled_out(each) for name, each in (self.inputs | self.outputs).items()}
        sizes = {word: size for name in reversed(shapes) for word, size in zip(words[name], shapes[name], strict=False)}
        sized = [word.partition("?")[0] for word, size in sizes.items() if "?" not in word or size != 1]
        unbroadcast = names_in(sized) | call.settings.keys()
        like: dict[str, str] = {}

        def dim_of(word: str) -> Dim:
            name, _, tensor = word.partition("?")
            if tensor and sizes.get(word) == 1 and name in unbroadcast:
                return 1
            if tensor and word in sizes and sizes[word] is None:  # may yet turn out to be 1
                like[f"{name} of {tensor}"] = name
                return f"{name} of {tensor}"
            return int(name) if name.isdigit() else name

        dims = {name: tuple(map(dim_of, each)) for name, each in words.items()}
        listed = {kind: spelled_out(names) for kind, names in self._listed.items()}
        return Rule(dims, like=like, note=self._note, **listed)  # type: ignore[arg-type]
