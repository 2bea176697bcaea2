"""Reads C prototypes, and spells values in the words that custom_kernels/ascend/recipe.h lists."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .schema import Size
from .tracing import TracedInt

MAX_PARAMETERS = 128
TENSOR, LIST = "aclTensor*", "aclTensorList*"
# The letter of each one's word, and the type of its items.
OBJECTS = {"aclIntArray*": ("a", "int64_t"), "aclFloatArray*": ("F", "float"), "aclBoolArray*": ("B", "bool")}
OBJECTS |= {"aclScalarList*": ("C", "scalar"), "aclScalar*": ("c", "scalar")}
_RANGES = {f"int{bits}_t": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)}
_RANGES |= {f"uint{bits}_t": range(2**bits) for bits in (8, 16, 32, 64)}
_RANGES |= dict.fromkeys(["aclDataType", "aclFormat", "enum"], _RANGES["int32_t"])
_ALIASES = {"int": "int32_t", "unsigned": "uint32_t", "unsigned int": "uint32_t", "size_t": "uint64_t"}
_ALIASES |= {"long": "int64_t", "long long": "int64_t", "op::DataType": "aclDataType"}
DTYPE_NUMBERS = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "uint8": 4, "int16": 6, "uint16": 7, "uint32": 8}
DTYPE_NUMBERS |= {
    "int64": 9,
    "uint64": 10,
    "float64": 11,
    "bool": 12,
    "complex64": 16,
    "complex128": 17,
    "bfloat16": 27,
}
_PASSABLE = (TENSOR, LIST, *OBJECTS, "char*", "bool", "double", "float", *_RANGES)
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)


class CParameter(NamedTuple):
    c_type: str  # without `const`, and by its name in _PASSABLE
    name: str

    def __str__(self) -> str:
        return f"the parameter `{self.c_type} {self.name}`"


def prototypes_in(header: str) -> dict[str, str]:
    found = re.finditer(r"\b(aclnn\w+)GetWorkspaceSize\s*\([^()]*\)", _COMMENT.sub(" ", header))
    return {each[1]: each[0] for each in found}


def parse_prototype(text: str) -> tuple[str, tuple[CParameter, ...]]:
    """The function's name and its parameters, without the suffix `GetWorkspaceSize` and the two that go with it."""
    code = " ".join(re.sub(r"\bconst\b", " ", _COMMENT.sub(" ", text)).split()) if isinstance(text, str) else ""
    if not (found := re.fullmatch(r"[^;]*?\b(aclnn\w+?)(?:GetWorkspaceSize)? ?\(([^()]+)\) ?;?", code, re.ASCII)):
        raise ValueError(f"the prototype must be one like 'aclnnAbs(const aclTensor *x, aclTensor *y)', got {text!r}")
    parameters = []
    for each in found[2].split(","):
        if not (pair := re.fullmatch(r"(.*[ *&])(\w+)", each.strip())):
            raise ValueError(f"each parameter of {found[1]} needs a type and a name, got {each.strip()!r}")
        c_type = re.sub(r"^enum \w+$", "enum", re.sub(r" ?\* ?", "*", pair[1]).strip())
        parameters.append(CParameter(_ALIASES.get(c_type, c_type), pair[2]))
    is_closed = [each.c_type for each in parameters[-2:]] == ["uint64_t*", "aclOpExecutor**"]
    return found[1], tuple(parameters[:-2] if is_closed else parameters)


def check_passable(parameters: Sequence[CParameter]) -> None:
    if len(parameters) > MAX_PARAMETERS:
        raise ValueError(f"a prototype may have at most {MAX_PARAMETERS} parameters, got {len(parameters)}")
    for at, each in enumerate(parameters):
        if each.c_type not in _PASSABLE:
            raise ValueError(f"{each} has a type that cannot be passed. These can: {', '.join(_PASSABLE)} NAME")
        if any(other.name == each.name for other in parameters[:at]):
            raise ValueError(f"the prototype has two parameters named {each.name!r}")


def _number(c_type: str, value: object, size_of: Callable[[Size], int | str]) -> str:
    allowed = _RANGES.get(c_type, _RANGES["int64_t"])
    if isinstance(value, Size) and c_type != "bool" and isinstance(value := size_of(value), str):
        return f"{value}<{allowed[-1]}" if allowed[-1] < 2**32 else value
    if c_type == "aclDataType" and isinstance(value, str):
        if (value := DTYPE_NUMBERS.get(value)) is None:
            raise ValueError(f"a number or one of {', '.join(DTYPE_NUMBERS)}")
    if isinstance(value, bool):
        if c_type in ("bool", "scalar"):
            return f"?{value:d}"
    elif isinstance(value, int) and c_type not in ("bool", "float", "double"):
        if not allowed[0] <= value <= allowed[-1]:
            raise ValueError(f"an int from {allowed[0]} to {allowed[-1]}")
        if isinstance(value, TracedInt):
            return f"@{value.trace.export(value)}"
        return str(value - 2**64 if value >= 2**63 else value)
    elif isinstance(value, (int, float)) and c_type in ("float", "double", "scalar"):
        to_zero, to_infinity = (2**-150, 2**128 - 2**103) if c_type == "float" else (0, 2**1024 - 2**970)
        if 0 < abs(value) <= to_zero or to_infinity <= abs(value) < math.inf:
            raise ValueError(f"within the range of a C {c_type}")
        return f"#{struct.unpack('q', struct.pack('d', value))[0]}"
    raise TypeError("an int" if c_type in _RANGES else {"bool": "a bool", "scalar": "a number"}.get(c_type, "a float"))


def word_for(c_type: str, value: object, size_of: Callable[[Size], int | str] = lambda size: 1) -> str:
    """Raises TypeError or ValueError with the words that follow "must be". `size_of` may answer with an axis."""
    if value is None and c_type.endswith("*"):
        return "n"
    if c_type in (TENSOR, LIST):
        raise TypeError("one of the operator's tensors, or None")
    if c_type == "char*":
        if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
            raise (ValueError if isinstance(value, str) else TypeError)("a str of valid characters other than NUL")
        return f"x{value.encode().hex()}"
    letter, item = OBJECTS.get(c_type, ({"double": "d", "float": "f"}.get(c_type, "i"), c_type))
    if letter in "idfc":
        return letter + _number(item, value, size_of)
    if not isinstance(value, (tuple, list)):
        raise TypeError("a tuple or list")
    try:
        return letter + ",".join(_number(item, each, size_of) for each in value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"a tuple or list, each {error}") from None
