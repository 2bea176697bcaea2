"""Matches the C prototype of an aclnn function with an operator's names. docs/aclnn.md is the reference."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .c_types import LIST, OBJECTS, TENSOR, CParameter, check_passable, parse_prototype, word_for
from .call import Call
from .cpu_binding import check_all_used
from .declaring import check_names
from .dimensions import TextRule, as_names
from .schema import Declaration, DeclaredSetting, Size
from .settings import samples_of

CHIPS = ("910B", "910_93", "950")


@dataclass(frozen=True)
class AclnnBinding:
    """`inputs`, `written` and `outputs`, end to end, are the parameters as a cached executor numbers them."""

    function: str
    parameters: tuple[CParameter, ...]
    fixed: Mapping[str, object]
    not_on: tuple[str, ...]
    inputs: tuple[str, ...]
    written: tuple[str, ...]
    outputs: tuple[str, ...]
    takes_views: bool

    def value(self, call: Call, name: str) -> object:
        value = self.fixed[name] if name in self.fixed else call.settings[name]
        return value(call) if callable(value) else value

    def omitted(self, call: Call) -> list[str]:
        return [e.name for e in call.declared_inputs if e.name in call.inputs and e.parameter not in self.inputs]

    def lacks_a_size(self, call: Call) -> bool:
        """Whether the call needs a size that is not known yet, and that no tensor of the launch will have."""
        held = {dim for name in (*call.inputs, *call.outputs) for dim in call.rule.dims[name]}
        sizes = (size.dim for name in self.fixed for size in _sizes_in(self.value(call, name)))
        is_hidden = any(dim not in held and dim not in call.sizes for dim in sizes)
        return (is_hidden and not call.is_static) or any(None in call.shape(name) for name in self.omitted(call))


def _sizes_in(value: object) -> Iterator[Size]:
    return (each for each in (value if isinstance(value, (tuple, list)) else [value]) if isinstance(each, Size))


def _check_setting(operator: Declaration, setting: DeclaredSetting, parameter: CParameter) -> None:
    default = operator.signature.parameters[setting.name].default
    defaults = [] if default is operator.signature.empty else [setting.parse(default)]
    for value in samples_of(setting.annotation) + defaults:
        try:
            word_for(parameter.c_type, value)
        except (TypeError, ValueError) as error:
            if isinstance(error, TypeError) or value in defaults:
                raise ValueError(f"{parameter} must be {error}, but the setting may be {value!r}") from None


def _check_fixed(operator: Declaration, value: object, parameter: CParameter) -> None:
    if callable(value) and parameter.c_type not in (TENSOR, LIST):
        return
    if isinstance(operator.rule, TextRule):
        dims = (name for size in _sizes_in(value) for name in re.findall(r"\.\.\.|[^*\d][^*]*", size.dim))
        check_names(f"the Size for {parameter.name}", dims, sorted(operator.rule.names - {"..."}))
    try:
        word_for(parameter.c_type, value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{parameter} must be {error}, but fixed gives {value!r}") from None


def _written_first(written: list[str], new: list[str], counted: Sequence[str]) -> list[str]:
    """A kernel lists what it writes in place among its outputs, and the prototype does not say where."""
    order = [name for name in counted if name in written + new]
    if not (written and new):
        return written
    if sorted(order) != sorted(written + new):
        raise ValueError(
            f"it writes {written} in place and also returns {new}, so counted must list all of these in the order of "
            "the outputs of CANN's kernel. A second call would write to the wrong memory otherwise."
        )
    start = order.index(new[0])
    if order[start : start + len(new)] != new:
        raise ValueError(f"counted must list {new} as the prototype does, with nothing that is written between them")
    return order[:start]


def bind_aclnn(
    operator: Declaration,
    *,
    prototype: str,
    fixed: Mapping[str, object],
    omits: Sequence[str],
    not_on: Sequence[str],
    counted: Sequence[str],
    takes_views: bool,
) -> AclnnBinding:
    function, parameters = parse_prototype(prototype)
    check_passable(parameters)
    if not isinstance(fixed, Mapping):
        raise ValueError(f"fixed must map names to values, got {fixed!r}")
    names, settings = [each.name for each in parameters], {each.name: each for each in operator.settings}
    tensors = {each.name: each for each in operator.outputs + operator.scratch} | {e.name: e for e in operator.inputs}
    check_names("the prototype", names, list(dict.fromkeys([*tensors, *settings, *fixed])))
    check_names("fixed", fixed, [name for name in names if name not in tensors])
    check_names("not_on", as_names("not_on", not_on), CHIPS)
    outputs = [each.name for each in operator.outputs + operator.scratch]
    countable = [name for c_type, name in parameters if c_type in OBJECTS or name in outputs]
    check_names("counted", as_names("counted", counted), countable)
    check_all_used(operator, function, names, omits)
    if both := [name for name in omits if name in outputs or (name in names and name not in fixed)]:
        raise ValueError(f"omits names {both[0]!r}, which {function} takes or must write")
    for each in parameters:
        if each.name in tensors:
            if each.c_type != (wanted := LIST if tensors[each.name].is_list else TENSOR):
                raise ValueError(f"{each} cannot take the operator's {each.name}, which needs an {wanted}")
        elif each.name not in fixed:
            _check_setting(operator, settings[each.name], each)
        elif each.name in settings and each.name not in omits and not callable(fixed[each.name]):
            raise ValueError(f"fixed would hide the setting {each.name}. If that is meant, list it in omits.")
        else:
            _check_fixed(operator, fixed[each.name], each)

    written = [name for name in names if name in outputs and tensors[name].written]
    new = [name for name in names if name in outputs and name not in written]
    # A null tensor keeps its number, and a null list has none. One behind the inputs and an output is an output too.
    numbered = [name for c_type, name in parameters if name in (*tensors, *counted) or c_type == TENSOR]
    taken = [at for at, name in enumerate(numbered) if name in (*operator.parameters, *counted) and name not in new]
    if not any(name in tensors for name in numbered if name not in new):
        raise ValueError(f"{function} must take at least one of the operator's tensors")
    start = max(taken[-1], numbered.index(new[0]) if new else len(numbered))
    new_or_null = [name for at, name in enumerate(numbered) if name in new or at > start]
    while new_or_null and new_or_null[-1] not in new:
        numbered.remove(new_or_null.pop())
    inputs = tuple(name for name in numbered if name not in new_or_null)
    first = tuple(_written_first(written, new, counted))
    return AclnnBinding(
        function, parameters, dict(fixed), tuple(not_on), inputs, first, tuple(new_or_null), bool(takes_views)
    )
