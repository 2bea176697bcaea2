"""Compares the aclnn signatures that we declare with those in the installed CANN headers."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.c_types import parse_prototype, prototypes_in
from .._core.registry import OPERATORS
from .._runtime.ascend.target import cann_home, has_function


def compare() -> Iterator[tuple[str, bool, str]]:
    """For each aclnn function: its name, False if the header contradicts us, and the verdict in words."""
    headers = [path.read_text(errors="replace") for path in cann_home().glob("include/aclnnop/**/aclnn_*.h")]
    declared = {function: prototype for text in headers for function, prototype in prototypes_in(text).items()}
    bindings = {aclnn.function: aclnn for each in OPERATORS.values() if (aclnn := each.aclnn)}
    for function, aclnn in bindings.items():
        ours = [each.c_type for each in aclnn.parameters]
        if function not in declared:
            yield function, True, f"not compared: no header{'' if has_function(function) else ', and no such function'}"
        else:
            theirs = [each.c_type for each in parse_prototype(declared[function])[1]]
            yield function, ours == theirs, "ok" if ours == theirs else f"FAILED: we pass {ours}, CANN takes {theirs}"
