"""Rotary position embedding in each mode, with tables shared by the batch and the heads."""

import math
from collections.abc import Iterator

from mindspore import Tensor, ops

import ms_ops

from ..case import Case, uniform
from ..rotation import MODES, compositions


def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    return ops.Split(-1, 2)(x)


def cases(layout: str, batch: int, heads: int, sequence: int, head_size: int) -> Iterator[Case]:
    if layout not in ("BNSD", "BSND", "SBND"):
        raise ValueError(f"layout must be BNSD, BSND or SBND, got {layout!r}")
    if head_size % 4:
        raise ValueError(f"head_size must be a multiple of 4, got {head_size}")
    lengths = {"B": batch, "N": heads, "S": sequence, "D": head_size}
    for mode in MODES:
        yield from _in_mode(mode, layout, tuple(lengths[axis] for axis in layout))


def _in_mode(mode: str, layout: str, shape: tuple[int, ...]) -> Iterator[Case]:
    table = tuple(length if axis in "SD" else 1 for axis, length in zip(layout, shape, strict=True))
    settings = (mode, shape[-1], (layout.index("B"), layout.index("N")))
    composed = compositions(*settings, halves, ops.concat)
    number = MODES.index(mode)

    def forward(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return ms_ops.rotary_position_embedding(x, cos, sin, number)

    def dx(dy: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return ms_ops.rotary_position_embedding_grad(dy, cos, sin, None, number)[0]

    def gradients(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor) -> object:
        return ms_ops.rotary_position_embedding_grad(dy, cos, sin, x, number)

    for operator, fused, inputs, tensors, tables in (
        ("rope", forward, lambda: uniform(shape, table, table), 2, 2),
        ("rope_grad dx", dx, lambda: uniform(shape, table, table), 2, 2),
        ("rope_grad dx,dcos,dsin", gradients, lambda: uniform(shape, table, table, shape), 3, 4),
    ):
        yield Case(
            operator,
            "x".join(map(str, shape)),
            inputs,
            tensors * math.prod(shape) + tables * math.prod(table),
            {"ms_ops": {"fused": fused}, "mindspore": composed[operator]},
            variant=f"{layout} {mode}",
            in_torch=("rope", operator, *settings),
        )
