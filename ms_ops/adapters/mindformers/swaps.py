"""Two reversible ways to replace a part of another package."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


class ClassSwap:
    """Puts a subclass wherever a module has imported its base class."""

    def __init__(self, subclass: type, operators: str) -> None:
        self._theirs, self._ours = subclass.__mro__[1], subclass
        self.description = f"{self._theirs.__module__}.{self._theirs.__name__} -> {operators}"

    def apply(self) -> None:
        self._rebind(self._theirs, self._ours)

    def undo(self) -> None:
        self._rebind(self._ours, self._theirs)

    def _rebind(self, old: type, new: type) -> None:
        name = self._theirs.__name__
        for module in list(sys.modules.values()):
            if isinstance(module, ModuleType) and vars(module).get(name) is old:
                setattr(module, name, new)


class NameSwap:
    """Gives one module its own copy of a MindSpore namespace, so that MindSpore stays as it is for everyone else."""

    def __init__(self, module: ModuleType, alias: str, operators: str, **replacements: Any) -> None:
        self._module, self._alias = module, alias
        self._theirs = getattr(module, alias)
        self._ours = ModuleType(f"{__name__}.{module.__name__}.{alias}")
        vars(self._ours).update({name: value for name, value in vars(self._theirs).items() if name[:2] != "__"})
        vars(self._ours).update(replacements)
        self.description = f"{module.__name__}: {', '.join(f'{alias}.{name}' for name in replacements)} -> {operators}"

    def apply(self) -> None:
        sys.modules[self._ours.__name__] = self._ours  # where the graph compiler looks a module up
        setattr(self._module, self._alias, self._ours)

    def undo(self) -> None:
        setattr(self._module, self._alias, self._theirs)


Swap = ClassSwap | NameSwap
