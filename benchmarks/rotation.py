"""Rotary position embedding composed from a library's split and concatenate, for MindSpore and PyTorch alike."""

from collections.abc import Callable
from typing import Any

from .case import Function

MODES = ("half", "interleave", "quarter", "interleave-half")


def segment_counts(mode: str, head_size: int) -> tuple[int, int]:
    """How many segments a row of x has, and a row of the result. A segment pairs its front half with its back half."""
    pairs = head_size // 2
    return {"half": (1, 1), "interleave": (pairs, pairs), "quarter": (2, 2), "interleave-half": (pairs, 1)}[mode]


def compositions(
    mode: str, head_size: int, shared_axes: tuple[int, ...], halves: Callable[[Any], Any], concat: Function
) -> dict[str, dict[str, Function]]:
    x_segments, y_segments = segment_counts(mode, head_size)

    def members(x: Any, segments: int) -> Any:
        front, back = halves(x.reshape(x.shape[:3] + (segments, -1)))
        return front.reshape(x.shape[:3] + (-1,)), back.reshape(x.shape[:3] + (-1,))

    def join(front: Any, back: Any, segments: int) -> Any:
        shape = front.shape[:3] + (segments, -1)
        joined: Any = concat((front.reshape(shape), back.reshape(shape)), -1)
        return joined.reshape(front.shape[:3] + (-1,))

    def reorder(x: Any, source: int, target: int) -> Any:
        if source == target:
            return x
        front, back = members(x, source)
        return join(front, back, target)

    def rotate(x: Any, segments: int) -> Any:
        front, back = members(x, segments)
        return join(-back, front, y_segments)

    def forward_whole(x: Any, cos: Any, sin: Any) -> Any:
        return reorder(x, x_segments, y_segments) * cos + rotate(x, x_segments) * sin

    def forward_by_halves(x: Any, cos: Any, sin: Any) -> Any:
        a, c, s = members(x, x_segments), members(cos, y_segments), members(sin, y_segments)
        return join(a[0] * c[0] - a[1] * s[0], a[1] * c[1] + a[0] * s[1], y_segments)

    def dx_whole(dy: Any, cos: Any, sin: Any) -> Any:
        return reorder(dy * cos - rotate(dy * sin, y_segments), y_segments, x_segments)

    def dx_by_halves(dy: Any, cos: Any, sin: Any) -> Any:
        g, c, s = members(dy, y_segments), members(cos, y_segments), members(sin, y_segments)
        return join(g[0] * c[0] + g[1] * s[1], g[1] * c[1] - g[0] * s[0], x_segments)

    def gradients_whole(dy: Any, cos: Any, sin: Any, x: Any) -> object:
        dcos = (dy * reorder(x, x_segments, y_segments)).sum(shared_axes, keepdims=True)
        dsin = (dy * rotate(x, x_segments)).sum(shared_axes, keepdims=True)
        return dx_whole(dy, cos, sin), dcos, dsin

    def summed(product: Any) -> Any:
        return product.sum(shared_axes, keepdims=True)

    def gradients_by_halves(dy: Any, cos: Any, sin: Any, x: Any) -> object:
        g, a = members(dy, y_segments), members(x, x_segments)
        dcos = join(summed(g[0] * a[0]), summed(g[1] * a[1]), y_segments)
        dsin = join(-summed(g[0] * a[1]), summed(g[1] * a[0]), y_segments)
        return dx_by_halves(dy, cos, sin), dcos, dsin

    return {
        "rope": {"whole": forward_whole, "halves": forward_by_halves},
        "rope_grad dx": {"whole": dx_whole, "halves": dx_by_halves},
        "rope_grad dx,dcos,dsin": {"whole": gradients_whole, "halves": gradients_by_halves},
    }
