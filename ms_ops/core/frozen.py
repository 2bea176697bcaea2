"""JSON gives lists back where hashable tuples went in."""

from __future__ import annotations

from typing import Any


def frozen(value: Any) -> Any:
    return tuple(map(frozen, value)) if isinstance(value, list) else value
