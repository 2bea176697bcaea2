"""Matches the C prototype of an aclnn function with an operator's names."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .cpu_binding import check_all_used
from .declaring import check_names
from .dimensions import as_names
from .schema import Declaration

CHIPS = ("910B", "910_93", "950")


class CParameter(NamedTuple):
    c_type: str  # without `const` and blanks
    name: str


@dataclass(frozen=True)
class AclnnBinding:
    function: str
    parameters: tuple[CParameter, ...]
    fixed: Mapping[str, object]
    not_on: tuple[str, ...]
    counted: tuple[str, ...]


def bind_aclnn(
    operator: Declaration,
    *,
    prototype: str,
    fixed: Mapping[str, object],
    omits: Sequence[str],
    not_on: Sequence[str],
    counted: Sequence[str],
) -> AclnnBinding:
    function, _, listed = re.sub(r"\bconst\b", "", prototype).strip().rstrip(")").partition("(")
    pairs = (re.fullmatch(r"(.*?)(\w+)", each.strip(), re.DOTALL) for each in listed.split(","))
    parameters = tuple(CParameter("".join(pair[1].split()), pair[2]) for pair in pairs if pair)
    names = [each.name for each in parameters]
    outputs = [each.name for each in operator.outputs + operator.scratch]
    check_names("the prototype", names, [*operator.parameters, *outputs, *fixed])
    check_names("fixed", fixed, names)
    check_names("not_on", as_names("not_on", not_on), CHIPS)
    check_all_used(operator, function, names, omits)
    return AclnnBinding(function, parameters, dict(fixed), tuple(not_on), tuple(counted))
