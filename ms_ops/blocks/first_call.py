"""Lets a Cell do on its first eager call what would be too dear on every one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


class FirstCall:
    def __init__(self) -> None:
        self._is_pending = True

    def run(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        """Passes a last argument, which is True until a call has returned."""
        result = function(*arguments, self._is_pending)
        self._is_pending = False
        return result
