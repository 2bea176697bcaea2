"""Matches a CPU kernel's interface, such as "x, probs? -> y; mode", with an operator's names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from .declaring import check_names
from .dimensions import as_names
from .schema import Declaration, DeclaredInput, DeclaredOutput


@dataclass(frozen=True)
class CpuBinding:
    """`inputs` and `outputs` have, for each of the kernel's tensors, the operator's parameter or None.

    `settings` gives each of the kernel's the name of one of the operator's, unless it is in `fixed`.
    """

    library: str | None  # None for our own
    name: str
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]
    settings: Mapping[str, str]
    fixed: Mapping[str, object]
    checks_contents: bool


def check_all_used(operator: Declaration, user: str, used: Iterable[str | None], omits: Sequence[str]) -> None:
    """A kernel that never sees an argument would ignore it in silence."""
    check_names("omits", as_names("omits", omits), operator.parameters)
    taken = {*used, *omits}
    if unused := [name for name in (*operator.parameters, *(e.name for e in operator.outputs)) if name not in taken]:
        fix = " If it needs none, list it in omits." * (unused[0] in operator.parameters)
        raise ValueError(f"{user} has no parameter for {unused[0]}.{fix}")


def bind_cpu_kernel(
    operator: Declaration,
    *,
    library: str | None,
    name: str,
    interface: str,
    names: Mapping[str, str],
    fixed: Mapping[str, object],
    omits: Sequence[str],
    checks_contents: bool,
) -> CpuBinding:
    tensors, _, rest = interface.partition(";")
    inputs, outputs, settings = (side.replace(",", " ").split() for side in (*tensors.split("->"), rest))
    check_names("names", names, [word.rstrip("?[]") for word in (*inputs, *outputs, *settings)])
    check_names("fixed", fixed, settings)

    def match(word: str, ours: Sequence[DeclaredInput | DeclaredOutput]) -> str | None:
        theirs = word.rstrip("?[]")
        found = next((each for each in ours if each.name == names.get(theirs, theirs)), None)
        if found is None and "?" in word and "[" not in word and theirs not in names:
            return None
        if found is None or found.is_list != ("[" in word):
            raise ValueError(f"the tensor {word} of the kernel {name}({interface}) matches none of the operator's")
        if "?" not in word and (found.optional if isinstance(found, DeclaredInput) else found.needs):
            raise ValueError(f"the kernel {name} needs {theirs}, which the operator may lack")
        return found.name

    passed = {word: names.get(word, word) for word in settings if word not in fixed}
    check_names(f"the kernel {name}", passed.values(), [each.name for each in operator.settings])
    binding = CpuBinding(
        library=library,
        name=name,
        inputs=tuple(match(word, operator.inputs) for word in inputs),
        outputs=tuple(match(word, [each for each in operator.outputs if not each.written]) for word in outputs),
        settings=passed,
        fixed=dict(fixed),
        checks_contents=checks_contents,
    )
    check_all_used(operator, f"the kernel {name}", (*binding.inputs, *binding.outputs, *passed.values()), omits)
    return binding
