"""A primitive gives only the outputs that are present; an operator's function gives None for the others."""

from __future__ import annotations

from typing import Any

from ..core.call import Call
from ..core.routes import Launch
from .private_capture import inlined


def padded(call: Call, launch: Launch) -> Launch:
    single, absent = len(call.outputs) == 1, (None,) * (len(call.operator.outputs) - len(call.outputs))

    @inlined
    def with_absent(tensors: Any, settings: Any) -> Any:
        results = launch(tensors, settings)
        return ((results,) if single else results) + absent

    return with_absent if absent else launch


def unpadded(call: Call, launch: Launch) -> Launch:
    count = len(call.outputs)

    @inlined
    def without_absent(tensors: Any, settings: Any) -> Any:
        results = launch(tensors, settings)
        return results[0] if count == 1 else results[:count]

    return without_absent if count < len(call.operator.outputs) else launch
