"""Reads the C prototype of an aclnn function."""

import re
from dataclasses import dataclass

# Each C type has a letter, by which custom_kernels/sim/slots.cc takes the argument. Numbers have those of `struct`.
_KINDS = {
    "aclTensor*": "T",
    "aclTensorList*": "L",
    "aclScalar*": "S",
    "aclScalarList*": "C",
    "aclIntArray*": "N",
    "aclFloatArray*": "R",
    "aclBoolArray*": "M",
    "char*": "Z",
    "bool": "?",
    "float": "f",
    "double": "d",
    "int8_t": "b",
    "uint8_t": "B",
    "int16_t": "h",
    "uint16_t": "H",
    **dict.fromkeys(["int", "int32_t", "aclDataType", "aclFormat", "op::DataType"], "i"),
    **dict.fromkeys(["unsigned", "unsigned int", "uint32_t"], "I"),
    **dict.fromkeys(["int64_t", "long", "long long"], "q"),
    **dict.fromkeys(["uint64_t", "size_t"], "Q"),
}
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_FUNCTION = re.compile(r"\s*(?:\w+\s+)*(aclnn\w+?)(?:GetWorkspaceSize)?\s*\((.*)\)\s*;?\s*", re.DOTALL | re.ASCII)
_PARAMETER = re.compile(r"(.*[ *])(\w+)", re.ASCII)


@dataclass(frozen=True)
class Prototype:
    function: str
    names: tuple[str, ...]
    kinds: str


def parse(text: str) -> Prototype:
    if not isinstance(text, str):
        raise TypeError(f'stand_in takes a prototype, as in @stand_in("aclnnAbs(...)"), not {text!r}')
    match = _FUNCTION.fullmatch(_COMMENT.sub(" ", text))
    if not match:
        raise ValueError(f"{text!r} is not a prototype such as 'aclnnAbs(const aclTensor *self, aclTensor *out)'")
    function = match[1]
    parameters = [_split(function, declaration) for declaration in match[2].split(",")]
    if [c_type for c_type, _ in parameters[-2:]] == ["uint64_t*", "aclOpExecutor**"] and len(parameters) > 2:
        del parameters[-2:]
    kinds = "".join(_kind(function, c_type, name) for c_type, name in parameters)
    return Prototype(function, tuple(name for _, name in parameters), kinds)


def _split(function: str, declaration: str) -> tuple[str, str]:
    match = _PARAMETER.fullmatch(" ".join(re.sub(r"\bconst\b", " ", declaration).split()))
    if not match:
        raise ValueError(f"{function}: the parameter {declaration.strip()!r} needs a type and a name")
    return re.sub(r" ?\* ?", "*", match[1]).strip(), match[2]


def _kind(function: str, c_type: str, name: str) -> str:
    if re.fullmatch(r"enum \w+", c_type):
        return "i"
    if c_type not in _KINDS:
        allowed = ", ".join([*_KINDS, "enum NAME"])
        raise ValueError(f"{function}: {name} has the type {c_type}, which a stand-in cannot take. Use: {allowed}")
    return _KINDS[c_type]
