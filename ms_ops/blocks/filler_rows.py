"""Adds rows of zeros to a matrix, or takes them off again.

MindSpore's own concat and slice lack bfloat16 on CPU, second gradients, or the gradient of an empty matrix.
"""

from __future__ import annotations

from mindspore import Tensor, mint, ops

from .. import library
from ..library import Call
from ..ops.moe.operators import TOKENS


def _check(call: Call) -> None:
    if "rows" in call.sizes:
        call.sizes["new_rows"] = call.sizes["rows"] + call.settings["count"]
        if call.sizes["new_rows"] < 0:
            call.refuse(f"matrix must have at least {-call.settings['count']} rows, got {call.sizes['rows']}")


@library.operator(
    "ms_ops::add_filler_rows",
    "matrix[rows width] -> resized[new_rows width]",
    inputs={"matrix": TOKENS},
    check=_check,
    label="MoeDispatcher's padding",
    zero_when_empty=True,
)
def _add_filler_rows(matrix: Tensor, count: int) -> Tensor:
    """A negative count takes rows off."""
    if count < 0:
        return ops.slice(matrix, (0, 0), (matrix.shape[0] + count, matrix.shape[1]))
    return mint.cat((matrix, mint.zeros((count, matrix.shape[1]), dtype=matrix.dtype)))


add_filler_rows = _add_filler_rows.local()


@_add_filler_rows.backward
def _backward(gradient: Tensor, count: int) -> Tensor:
    return add_filler_rows(gradient, -count)


_add_filler_rows.cpu_kernel(None, "add_filler_rows", omits=["count"])
