"""Runs mindformers' RoPE, MoE permute and unpermute, and AddN on ms_ops."""

from __future__ import annotations

import importlib

from .swaps import Swap as _Swap

__all__ = ["disable", "enable"]

_KNOWN_VERSIONS = ("2.1.0",)
_applied: list[_Swap] = []


def enable() -> tuple[str, ...]:
    """Replaces parts of mindformers. Call it before the model is built; a second call changes nothing.

    Returns:
        A line for each replacement, saying what now runs on which operator.

    Raises:
        ImportError: If mindformers is missing, or is a version that this adapter does not know. Nothing is replaced.
    """
    if not _applied:
        version = importlib.import_module("mindformers").__version__
        if version not in _KNOWN_VERSIONS:
            raise ImportError(
                f"ms_ops.adapters.mindformers relies on internals of mindformers {', '.join(_KNOWN_VERSIONS)} and "
                f"could be silently wrong on another version; found {version}."
            )
        from .sites import SWAPS

        for swap in SWAPS:
            swap.apply()
            _applied.append(swap)
    return tuple(swap.description for swap in _applied)


def disable() -> None:
    """Undoes `enable` for the models that are built afterwards."""
    while _applied:
        _applied.pop().undo()
