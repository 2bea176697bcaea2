"""What mixed precision is turned on around an eager call, and how to keep it from MindSpore's primitives."""

from __future__ import annotations

from .._core.precision import Precision
from .._core.schema import Function
from .private_precision import eager_cast_dtype, is_promoting_eagerly, without_casts

NOTHING_ON = Precision()


def eager_precision(cast_to: str | None = None) -> Precision:
    """`cast_to` is a Cell's own dtype, which goes before that of the Cells around it."""
    if cast_to := cast_to or eager_cast_dtype():
        return Precision(cast_to=cast_to)
    return Precision(promotes=True) if is_promoting_eagerly() else NOTHING_ON


def shielded(precision: Precision | None, function: Function) -> Function:
    """Eagerly MindSpore would cast the inputs of every primitive, after we have planned for their dtypes."""
    return function if precision in (None, NOTHING_ON) else without_casts()(function)
