"""Compares the aclnn signatures that we declare with those in the installed CANN headers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._core.registry import OPERATORS
from .._runtime.ascend.target import cann_home, has_function


def parameter_types(header: str, function: str) -> list[str] | None:
    """The C types of `<function>GetWorkspaceSize`, without `const` and the two closing parameters."""
    code = re.sub(r"/\*.*?\*/|//[^\n]*|\bconst\b", "", header, flags=re.DOTALL)
    found = re.search(rf"\b{function}GetWorkspaceSize\s*\(([^)]*)\)", code)
    if not found:
        return None
    without_names = [re.sub(r"(?<=[\s*])\w+$", "", parameter.strip()) for parameter in found[1].split(",")]
    return ["".join(each.split()) for each in without_names[:-2]]


def compare() -> Iterator[tuple[str, bool, str]]:
    """For each aclnn function: its name, False if the header contradicts us, and the verdict in words."""
    headers = [path.read_text(errors="replace") for path in cann_home().glob("include/aclnnop/**/aclnn_*.h")]
    bindings = {aclnn.function: aclnn for each in OPERATORS.values() if (aclnn := each.aclnn)}
    for function, aclnn in bindings.items():
        ours = [each.c_type for each in aclnn.parameters]
        theirs = next(filter(None, (parameter_types(text, function) for text in headers if function in text)), None)
        if theirs is None:
            yield function, True, f"not compared: no header{'' if has_function(function) else ', and no such function'}"
        else:
            yield function, ours == theirs, "ok" if ours == theirs else f"FAILED: we pass {ours}, CANN takes {theirs}"
