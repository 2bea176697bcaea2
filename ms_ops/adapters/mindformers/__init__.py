"""Runs mindformers' RoPE, and its MoE router and dispatcher, on ms_ops."""

from __future__ import annotations

import importlib

from .swaps import Swap as _Swap

__all__ = ["disable", "enable"]

_KNOWN_VERSIONS = ("2.1.0",)
_applied: list[_Swap] = []


def enable(
    *,
    rope: bool = True,
    llama_rope: bool = True,
    dispatcher: bool = True,
    legacy_moe: bool = True,
    add_n: bool = False,
    router: bool | None = None,
) -> tuple[str, ...]:
    """Replaces parts of mindformers. Call it before the model is built. The last call's flags hold.

    Args:
        rope: The RoPE Cell of Qwen3, Qwen3-MoE and DeepSeek-V3.
        llama_rope: That of Llama.
        dispatcher: The all-to-all dispatcher of Qwen3-MoE and DeepSeek-V3.
        legacy_moe: The fused calls of the legacy MoE layers.
        add_n: The sum in `ClipGradNorm`. It adds one number per Parameter, so replacing it saves no work.
        router: The router of Qwen3-MoE and DeepSeek-V3. By default it is replaced if the dispatcher is.

    Returns:
        A line for each replacement, saying what now runs on which operator.

    Raises:
        TypeError: If a flag is not a bool.
        ImportError: If mindformers is missing, or is a version that this adapter does not know. Nothing is replaced.
    """
    flags = {"llama_rope": llama_rope, "rope": rope, "dispatcher": dispatcher, "legacy_moe": legacy_moe, "add_n": add_n}
    flags["router"] = dispatcher if router is None else router
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"ms_ops.adapters.mindformers.enable: {name} must be a bool, got {flag!r}")
    version = importlib.import_module("mindformers").__version__
    if version not in _KNOWN_VERSIONS:
        raise ImportError(
            f"ms_ops.adapters.mindformers relies on internals of mindformers {', '.join(_KNOWN_VERSIONS)} and "
            f"could be silently wrong on another version; found {version}."
        )
    from .sites import SWAPS

    disable()
    for name, swap in SWAPS.items():
        if flags[name]:
            swap.apply()
            _applied.append(swap)
    return tuple(swap.description for swap in _applied)


def disable() -> None:
    """Undoes `enable` for the models that are built afterwards."""
    while _applied:
        _applied.pop().undo()
