"""Tuples in graph code, where a comprehension over `enumerate` or `zip` can crash MindSpore's parser."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def pairwise(function: Callable[[Any, Any], Any], firsts: Sequence[Any], seconds: Sequence[Any]) -> tuple[Any, ...]:
    results: tuple[Any, ...] = ()
    for index in range(len(firsts)):
        results = results + (function(firsts[index], seconds[index]),)
    return results


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def bare_if_single(results: tuple[Any, ...]) -> Any:
    return results if len(results) > 1 else results[0]
