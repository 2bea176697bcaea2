"""Rotary position embedding in mode "half", with tables shared by the batch and the heads."""

import math
from collections.abc import Iterator

from mindspore import Tensor, ops

import ms_ops

from ..case import Case, uniform


def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    return ops.Split(-1, 2)(x)


def rotate(x: Tensor) -> Tensor:
    front, back = halves(x)
    return ops.concat((-back, front), -1)


def forward_whole(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return x * cos + rotate(x) * sin


def forward_by_halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, c, s = halves(x), halves(cos), halves(sin)
    return ops.concat((a[0] * c[0] - a[1] * s[0], a[1] * c[1] + a[0] * s[1]), -1)


def dx_whole(dy: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return dy * cos - rotate(dy * sin)


def dx_by_halves(dy: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    g, c, s = halves(dy), halves(cos), halves(sin)
    return ops.concat((g[0] * c[0] + g[1] * s[1], g[1] * c[1] - g[0] * s[0]), -1)


def fused_forward(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return ms_ops.rotary_position_embedding(x, cos, sin)


def fused_dx(dy: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return ms_ops.rotary_position_embedding_grad(dy, cos, sin)[0]


def fused_gradients(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor) -> object:
    return ms_ops.rotary_position_embedding_grad(dy, cos, sin, x)


def cases(layout: str, batch: int, heads: int, sequence: int, head_size: int) -> Iterator[Case]:
    if layout not in ("BNSD", "BSND", "SBND"):
        raise ValueError(f"layout must be BNSD, BSND or SBND, got {layout!r}")
    lengths = {"B": batch, "N": heads, "S": sequence, "D": head_size}
    shape = tuple(lengths[axis] for axis in layout)
    table = tuple(lengths[axis] if axis in "SD" else 1 for axis in layout)
    shared_axes = (layout.index("B"), layout.index("N"))
    size = f"{layout} {'x'.join(map(str, shape))}"

    def gradients(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor) -> object:
        dcos = (dy * x).sum(shared_axes, keepdims=True)
        dsin = (dy * rotate(x)).sum(shared_axes, keepdims=True)
        return dx_whole(dy, cos, sin), dcos, dsin

    for operator, fused, whole, by_halves in (
        ("rope", fused_forward, forward_whole, forward_by_halves),
        ("rope_grad dx", fused_dx, dx_whole, dx_by_halves),
    ):
        yield Case(
            operator,
            size,
            lambda: uniform(shape, table, table),
            2 * math.prod(shape) + 2 * math.prod(table),
            {"ms_ops": {"fused": fused}, "mindspore": {"whole": whole, "halves": by_halves}},
        )
    yield Case(
        "rope_grad dx,dcos,dsin",
        size,
        lambda: uniform(shape, table, table, shape),
        3 * math.prod(shape) + 4 * math.prod(table),
        {"ms_ops": {"fused": fused_gradients}, "mindspore": {"whole": gradients}},
    )
