"""Calls beyond the limits of aclnnGroupedMatmulV4, which come from CANN's documents and source, not from a card.

Each is cut in two, and the halves are calls of the same operator, so they are cut again if need be. A size that a graph
learns only as it runs is left to CANN, which refuses one that is too large.
"""

from __future__ import annotations

from collections.abc import Callable

from mindspore import Tensor, int64, mint

from ...library import Call, Target
from .operators import (
    DIMS,
    grouped_matmul,
    grouped_matmul_input_grad,
    grouped_matmul_weight_grad,
    input_grad,
    product,
    weight_grad,
)

_MOST_GROUPS, _MOST_FEATURES = 1024, 65535

_Product = Callable[[Tensor, Tensor, Tensor], Tensor]
_Axes = tuple[int, ...]  # where the two factors and the result have a dimension, or -1


def _halves(tensor: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    if axis < 0:
        return tensor, tensor
    length = tensor.shape[axis]
    return mint.narrow(tensor, axis, 0, length // 2), mint.narrow(tensor, axis, length // 2, length - length // 2)


def _rolled(rows: Tensor, first: Tensor) -> Tensor:
    """Starts at the row `first`, which the host never reads."""
    count = rows.shape[0]
    return mint.index_select(rows, 0, mint.remainder(mint.arange(0, count, 1, dtype=int64) + first, count))


def _by_halves_of_the_groups(multiply: _Product, rows: Tensor, weight: Tensor, group_sizes: Tensor) -> Tensor:
    """Each half gives zeros for the rows of the other."""
    weights, sizes = _halves(weight, 0), _halves(group_sizes, 0)
    middle = mint.sum(sizes[0], dtype=int64)
    return multiply(rows, weights[0], sizes[0]) + _rolled(
        multiply(_rolled(rows, middle), weights[1], sizes[1]), -middle
    )


def _many_groups(x: Tensor, weight: Tensor, group_sizes: Tensor) -> Tensor:
    return _by_halves_of_the_groups(product, x, weight, group_sizes)


def _many_groups_input_grad(dy: Tensor, weight: Tensor, group_sizes: Tensor) -> Tensor:
    return _by_halves_of_the_groups(input_grad, dy, weight, group_sizes)


def _many_groups_weight_grad(x: Tensor, dy: Tensor, group_sizes: Tensor) -> Tensor:
    sizes = _halves(group_sizes, 0)
    middle = mint.sum(sizes[0], dtype=int64)
    return mint.cat((weight_grad(x, dy, sizes[0]), weight_grad(_rolled(x, middle), _rolled(dy, middle), sizes[1])), 0)


def _by_halves_of_a_width(multiply: _Product, left: Tensor, right: Tensor, group_sizes: Tensor, axes: _Axes) -> Tensor:
    lefts, rights = _halves(left, axes[0]), _halves(right, axes[1])
    first, second = multiply(lefts[0], rights[0], group_sizes), multiply(lefts[1], rights[1], group_sizes)
    return first + second if axes[2] < 0 else mint.cat((first, second), axes[2])


def _wide(x: Tensor, weight: Tensor, group_sizes: Tensor, axes: _Axes) -> Tensor:
    return _by_halves_of_a_width(product, x, weight, group_sizes, axes)


def _wide_input_grad(dy: Tensor, weight: Tensor, group_sizes: Tensor, axes: _Axes) -> Tensor:
    return _by_halves_of_a_width(input_grad, dy, weight, group_sizes, axes)


def _wide_weight_grad(x: Tensor, dy: Tensor, group_sizes: Tensor, axes: _Axes) -> Tensor:
    return _by_halves_of_a_width(weight_grad, x, dy, group_sizes, axes)


def _too_wide(call: Call) -> list[str]:
    return [dim for dim in ("in_features", "out_features") if call.sizes.get(dim, 0) > _MOST_FEATURES]


def _axes_to_halve(call: Call) -> _Axes:
    dim, tensors = _too_wide(call)[0], (DIMS[name] for name in (*call.inputs, *call.outputs) if name != "group_sizes")
    return tuple(dims.index(dim) if dim in dims else -1 for dims in tensors)


def _is_too_wide(call: Call, target: Target) -> bool:
    return target.chip != "950" and bool(_too_wide(call))


for _operator, _by_groups, _by_width in (
    (grouped_matmul, _many_groups, _wide),
    (grouped_matmul_input_grad, _many_groups_input_grad, _wide_input_grad),
    (grouped_matmul_weight_grad, _many_groups_weight_grad, _wide_weight_grad),
):
    _operator.detour(
        "half the groups at a time",
        f"the kernel takes at most {_MOST_GROUPS} groups",
        when=lambda call, target: call.sizes.get("groups", 0) > _MOST_GROUPS,
        run=_by_groups,
    )
    _operator.detour(
        "half the width at a time",
        f"on this chip the kernel takes rows of at most {_MOST_FEATURES} elements",
        when=_is_too_wide,
        run=_by_width,
        fixed={"axes": _axes_to_halve},
        widen=lambda call: _axes_to_halve(call)[2] < 0,  # so that a sum of two halves is rounded once
    )
