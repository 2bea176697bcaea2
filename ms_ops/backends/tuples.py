"""Tuples in graph code, where a comprehension over `enumerate` or `zip` can crash MindSpore's parser."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

# Each turn of a loop counts towards a graph's call depth of 1000, so a long loop is cut into runs.
_RUN = 32


def pairwise(function: Callable[[Any, Any], Any], firsts: Sequence[Any], seconds: Sequence[Any]) -> tuple[Any, ...]:
    """Unlike `map`, this sees the in-place writes to a tensor."""
    results: tuple[Any, ...] = ()
    if len(firsts) > _RUN:
        for start in range(0, len(firsts), _RUN):
            results = results + _run_from(start, function, firsts, seconds)
        return results
    return _run_from(0, function, firsts, seconds)


def _run_from(start: int, function: Any, firsts: Sequence[Any], seconds: Sequence[Any]) -> tuple[Any, ...]:
    results: tuple[Any, ...] = ()
    for index in range(start, start + _RUN if start + _RUN < len(firsts) else len(firsts)):
        results = results + (function(firsts[index], seconds[index]),)
    return results


def each_of(function: Callable[[Any], Any], items: Sequence[Any]) -> tuple[Any, ...]:
    def of_first(item: Any, same: Any) -> Any:
        return function(item)

    return pairwise(of_first, items, items)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def bare_if_single(results: tuple[Any, ...]) -> Any:
    return results if len(results) > 1 else results[0]
