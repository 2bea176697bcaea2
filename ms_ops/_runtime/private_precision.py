"""MindSpore's private API for mixed precision: finding out what is turned on, and turning it off."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import mindspore as ms
from mindspore._c_expression import MixedPrecisionType, amp
from mindspore.graph.api import _pynative_executor

from .private_api import CompileTimePrimitive

# The flags by which `Cell.to_float` marks a Cell.
CAST_FLAGS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
_CAST_DTYPES = {getattr(MixedPrecisionType, flag.upper()): dtype for flag, dtype in CAST_FLAGS.items()}

# Each cast Cell pushes its dtype while it runs eagerly. That stack cannot be read, so we keep a copy of it.
_cast_dtypes: list[str | None] = []
_set_cast_dtype = _pynative_executor.set_mixed_precision_type


def _set_and_note_cast_dtype(mixed_precision_type: Any, is_push: bool = True) -> Any:
    if is_push:
        _cast_dtypes.append(_CAST_DTYPES.get(mixed_precision_type))
    else:
        del _cast_dtypes[-1:]
    return _set_cast_dtype(mixed_precision_type, is_push)


_pynative_executor.set_mixed_precision_type = _set_and_note_cast_dtype


def eager_cast_dtype() -> str | None:
    return _cast_dtypes[-1] if _cast_dtypes else None


def is_promoting_eagerly() -> bool:
    strategy = amp.get_curr_amp_strategy()
    return strategy is not None and strategy.get_amp_level() != amp.AmpLevel.AmpO0


@contextlib.contextmanager
def without_casts() -> Iterator[None]:
    _set_and_note_cast_dtype(MixedPrecisionType.NOTSET)
    amp.push_amp_strategy(amp.AmpLevel.AmpO0, ms.float32, [], [])
    try:
        yield
    finally:
        amp.pop_amp_strategy()
        _set_and_note_cast_dtype(MixedPrecisionType.NOTSET, is_push=False)


class _SameDtype(CompileTimePrimitive):
    """Borrows a name whose inputs amp "auto" promotes, and which no operator has."""

    def __init__(self) -> None:
        super().__init__("_PyboostCrossPrim", numbered=False)

    def __infer__(self, first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
        return {"dtype": None, "shape": None, "value": first["dtype"] == second["dtype"]}


_same_dtype, _HALF, _SINGLE = _SameDtype(), ms.Tensor([0], ms.float16), ms.Tensor([0], ms.float32)


def is_promoting_in_a_graph() -> bool:
    return _same_dtype(_HALF, _SINGLE)
