"""Mends two of MindSpore's `vmap` rules, which raise on a tensor that is not mapped, such as our indices and tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mindspore.ops._vmap.vmap_base import vmap_general_preprocess, vmap_rules_getters

_RuleGetter = Callable[[Any, int], Callable[..., Any]]


def _also_unmapped(get_their_rule: _RuleGetter) -> _RuleGetter:
    def get_rule(primitive: Any, axis_size: int) -> Callable[..., Any]:
        their_rule = get_their_rule(primitive, axis_size)

        def rule(*inputs: Any) -> Any:
            is_unmapped, result = vmap_general_preprocess(primitive, *inputs)
            return result if is_unmapped else their_rule(*inputs)

        return rule

    return get_rule


def mend_rules() -> None:
    for name in ("StridedSlice", "Gather"):
        vmap_rules_getters[name] = _also_unmapped(vmap_rules_getters[name])
