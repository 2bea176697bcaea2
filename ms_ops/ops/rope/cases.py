"""Rotary position embedding and its gradient: references, samples, refusals and benchmarks."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from mindspore import Tensor, ops

from ...testing.cases import (
    Benchmark,
    Draw,
    ExampleNames,
    Function,
    InTorch,
    MachineCheck,
    OperatorCases,
    Random,
    Refusal,
    Sample,
    uniform,
)
from . import rotary_position_embedding, rotary_position_embedding_grad

MODE_NAMES = ("half", "interleave", "quarter", "interleave-half")


@functools.cache
def matrices(mode: int | str, width: int) -> tuple[np.ndarray, np.ndarray]:
    """`keep` and `turn`, such that out = (x @ keep) * cos + (x @ turn) * sin."""
    name = mode if isinstance(mode, str) else MODE_NAMES[mode]
    at = np.arange(width)
    halves = at.reshape(2, width // 2)
    neighbours = at.reshape(width // 2, 2).T
    if name == "quarter":
        reads = at.reshape(2, 2, width // 4).swapaxes(0, 1).reshape(2, width // 2)
    else:
        reads = halves if name == "half" else neighbours
    (a, b), (p, q) = reads, halves if name == "interleave-half" else reads
    keep, turn = np.zeros((2, width, width))
    keep[a, p] = keep[b, q] = turn[a, q] = 1
    turn[b, p] = -1
    return keep, turn


def rope(x: np.ndarray, cos: np.ndarray, sin: np.ndarray, mode: int | str = 0) -> np.ndarray:
    keep, turn = matrices(mode, x.shape[-1])
    return (x @ keep) * cos + (x @ turn) * sin


def rope_grad(
    dy: np.ndarray, cos: np.ndarray, sin: np.ndarray, x: np.ndarray | None = None, mode: int | str = 0
) -> tuple[np.ndarray | None, ...]:
    keep, turn = matrices(mode, dy.shape[-1])
    dx = (dy * cos) @ keep.T + (dy * sin) @ turn.T
    if x is None:
        return dx, None, None
    broadcast = tuple(axis for axis, size in enumerate(cos.shape) if size == 1)
    return dx, (dy * (x @ keep)).sum(broadcast, keepdims=True), (dy * (x @ turn)).sum(broadcast, keepdims=True)


def forward(shape: Sequence[int], table: Sequence[int], **settings: object) -> Sample:
    return Sample(x=Random(*shape), cos=Random(*table), sin=Random(*table), **settings)


def backward(shape: Sequence[int], table: Sequence[int], with_x: bool = True, **settings: object) -> Sample:
    sample = Sample(dy=Random(*shape), cos=Random(*table), sin=Random(*table), **settings)
    return sample.but(x=Random(*shape)) if with_x else sample


def broadcasts(shape: Sequence[int]) -> list[tuple[int, ...]]:
    return [(*leading, shape[-1]) for leading in itertools.product(*((1, size) for size in shape[:-1]))]


def drawn(draw: Draw, st: ModuleType, make: Callable[..., Sample]) -> Sample:
    mode = draw(st.integers(0, 3))
    leading = draw(st.lists(st.integers(0, 6), min_size=2, max_size=3))
    shape = (*leading, draw(st.integers(1, 70)) * (4 if mode == 2 else 2))
    return make(shape, draw(st.sampled_from(broadcasts(shape))), mode=mode)


def samples(make: Callable[..., Sample]) -> list[Sample]:
    return [
        make((2, 3, 2, 4), (1, 3, 1, 4)),
        make((3, 2, 4), (3, 1, 4), mode=np.int64(1)),
        *(make((3, 2, 8), (3, 1, 8), mode=name) for name in MODE_NAMES),
        *(
            make(shape, table, mode=mode)
            for shape in ((2, 3, 2, 8), (3, 2, 12))
            for table in broadcasts(shape)
            for mode in range(4)
        ),
        *(make((1, 3, 5, width), (1, 1, 5, width), mode=mode) for width in (2, 30, 66) for mode in (0, 1, 3)),
        *(make((2, 3, 3, width), (1, 3, 1, width), mode=mode) for width in (128, 1036) for mode in range(4)),
    ]


def refusals(main: str, make: Callable[..., Sample]) -> list[Refusal]:
    def reshaped(shape: Sequence[int], table: Sequence[int], **settings: object) -> Refusal:
        return Refusal(ValueError, **make(shape, table, **settings).arguments)

    return [
        *(Refusal(ValueError, mode=mode) for mode in (4, -1, "halves")),
        *(Refusal(TypeError, mode=mode) for mode in (True, 1.0, None)),
        Refusal(TypeError, **{name: Random(2, 3, 2, 8, dtype="int32") for name in make((), ()).arguments}),
        Refusal(TypeError, cos=Random(1, 3, 1, 8, dtype="float16")),
        Refusal(TypeError, sin=Random(1, 3, 1, 8, dtype="bfloat16")),
        Refusal(TypeError, **{main: None}),
        reshaped((3, 8), (3, 8)),
        reshaped((1, 2, 3, 2, 8), (1, 1, 3, 1, 8)),
        reshaped((2, 3, 7), (2, 1, 7)),
        reshaped((2, 3, 6), (2, 1, 6), mode=2),
        *(
            Refusal(ValueError, cos=Random(*table), sin=Random(*table))
            for table in ((3, 1, 8), (1, 2, 1, 8), (1, 3, 1, 4), (1, 3, 1, 1), (4, 3, 1, 8))
        ),
        Refusal(ValueError, sin=Random(2, 3, 1, 8)),
    ]


def near_the_stride_limit(side: str, batch: int, heads: int) -> MachineCheck:
    """It has more positions than any chip has cores, so that one core steps to the next. x has 100 MB."""
    samples, variant = [forward((49, batch, heads, 128), (49, 1, 1, 128))], f"{side} the stride limit"
    return MachineCheck(samples, variant, large=True, ascend_only=True, modes=["eager"], calls=1, gradients=["x"])


def shared_columns(make: Callable[..., Sample]) -> dict[str, Any]:
    return {
        "typical": make((2, 3, 2, 8), (1, 3, 1, 8), mode=0),
        "empty_samples": [
            make((0, 3, 2, 4), (1, 3, 1, 4)),
            make((2, 0, 2, 4), (1, 0, 1, 4), mode=1),
            make((3, 0, 4), (3, 1, 4), mode=2),
            make((2, 2, 0), (2, 1, 0), mode=3),
        ],
        "large_samples": [
            make((2, 7, 301, 128), (1, 1, 301, 128), mode=0),
            make((2, 301, 7, 70), (1, 301, 1, 70), mode=1),
            make((3, 401, 5, 68), (1, 1, 1, 68), mode=2),
            make((1201, 5, 66), (1201, 5, 66), mode=3),
        ],
        "series": [
            [
                make((2, 3, 2, 4), (1, 3, 1, 4), mode=3),
                make((1, 5, 2, 6), (1, 5, 2, 6), mode=3),
                make((2, 0, 2, 4), (1, 0, 1, 4), mode=3),
                make((2, 2, 3, 2), (2, 1, 3, 2), mode=3),
            ]
        ],
    }


OPERATORS = [
    OperatorCases(
        name="rotary_position_embedding",
        signature="(x, cos, sin, mode=0)",
        reference=rope,
        output_dtypes=("x",),
        differentiable=("x", "cos", "sin"),
        samples=samples(forward),
        streamed_samples=[forward((2, 33, 1001, 128), (1, 1, 1001, 128), mode=mode) for mode in (0, 1)],
        drawn=partial(drawn, make=forward),
        machine_checks=[
            *(MachineCheck([forward((2, 3, 2, 8), (1, 3, 1, 8), mode=mode)], mode) for mode in MODE_NAMES),
            MachineCheck([forward((3, 2, 64), (3, 1, 64), mode=3)], "of 64 channels in mode 3", "float16", large=True),
            near_the_stride_limit("at", batch=32, heads=128),
            near_the_stride_limit("past", batch=17, heads=241),
        ],
        refusals=refusals("x", forward),
        cell="RotaryPositionEmbedding",
        aclnn="aclnnRotaryPositionEmbedding",
        examples=ExampleNames(
            "aclnnRotaryPositionEmbedding", {"x": "x", "cos": "cos", "sin": "sin", "mode": "mode"}, ("out",)
        ),
        **shared_columns(forward),
    ),
    OperatorCases(
        name="rotary_position_embedding_grad",
        signature="(dy, cos, sin, x=None, mode=0)",
        reference=rope_grad,
        output_dtypes=("dy", "cos", "sin"),
        differentiable=("dy", "cos", "sin", "x"),
        samples=[*(backward((3, 2, 8), (3, 1, 8), with_x=False, mode=mode) for mode in range(4)), *samples(backward)],
        streamed_samples=[backward((2, 1001, 33, 128), (1, 1001, 1, 128), with_x=False, mode=3)],
        drawn=lambda draw, st: drawn(draw, st, partial(backward, with_x=draw(st.booleans()))),
        refusals=[
            *refusals("dy", backward),
            Refusal(ValueError, x=Random(1, 3, 2, 8)),
            Refusal(TypeError, x=Random(2, 3, 2, 8, dtype="float16")),
        ],
        aclnn="aclnnRotaryPositionEmbeddingGrad",
        examples=ExampleNames(
            "aclnnRotaryPositionEmbeddingGrad",
            {"dy": "dy", "cos": "cos", "sin": "sin", "x": "xOptional", "mode": "mode"},
            ("dxOut", "dcosOut", "dsinOut"),
        ),
        **shared_columns(backward),
    ),
]


# The benchmark. It has each mode, with tables shared by the batch and the heads.

TINY_BENCHMARK = {"layout": "BSND", "batch": 2, "heads": 3, "sequence": 5, "head_size": 8}


def segment_counts(mode: str, head_size: int) -> tuple[int, int]:
    """How many segments a row of x has, and a row of the result. A segment pairs its front half with its back half."""
    pairs = head_size // 2
    return {"half": (1, 1), "interleave": (pairs, pairs), "quarter": (2, 2), "interleave-half": (pairs, 1)}[mode]


def compositions(
    mode: str,
    head_size: int,
    shared_axes: tuple[int, ...],
    halves: Callable[[Tensor], Sequence[Tensor]],
    concat: Callable[..., Tensor],
) -> dict[str, dict[str, Function]]:
    """The operators composed from a library's split and concatenate, for MindSpore and PyTorch alike."""
    x_segments, y_segments = segment_counts(mode, head_size)

    def members(x: Tensor, segments: int) -> tuple[Tensor, Tensor]:
        front, back = halves(x.reshape(x.shape[:3] + (segments, -1)))
        return front.reshape(x.shape[:3] + (-1,)), back.reshape(x.shape[:3] + (-1,))

    def join(front: Tensor, back: Tensor, segments: int) -> Tensor:
        shape = front.shape[:3] + (segments, -1)
        joined = concat((front.reshape(shape), back.reshape(shape)), -1)
        return joined.reshape(front.shape[:3] + (-1,))

    def reorder(x: Tensor, source: int, target: int) -> Tensor:
        if source == target:
            return x
        front, back = members(x, source)
        return join(front, back, target)

    def rotate(x: Tensor, segments: int) -> Tensor:
        front, back = members(x, segments)
        return join(-back, front, y_segments)

    def forward_whole(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return reorder(x, x_segments, y_segments) * cos + rotate(x, x_segments) * sin

    def forward_by_halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        a, c, s = members(x, x_segments), members(cos, y_segments), members(sin, y_segments)
        return join(a[0] * c[0] - a[1] * s[0], a[1] * c[1] + a[0] * s[1], y_segments)

    def dx_whole(dy: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return reorder(dy * cos - rotate(dy * sin, y_segments), y_segments, x_segments)

    def dx_by_halves(dy: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        g, c, s = members(dy, y_segments), members(cos, y_segments), members(sin, y_segments)
        return join(g[0] * c[0] + g[1] * s[1], g[1] * c[1] - g[0] * s[0], x_segments)

    def gradients_whole(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor) -> object:
        dcos = (dy * reorder(x, x_segments, y_segments)).sum(shared_axes, keepdims=True)
        dsin = (dy * rotate(x, x_segments)).sum(shared_axes, keepdims=True)
        return dx_whole(dy, cos, sin), dcos, dsin

    def summed(product: Tensor) -> Tensor:
        return product.sum(shared_axes, keepdims=True)

    def gradients_by_halves(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor) -> object:
        g, a = members(dy, y_segments), members(x, x_segments)
        dcos = join(summed(g[0] * a[0]), summed(g[1] * a[1]), y_segments)
        dsin = join(-summed(g[0] * a[1]), summed(g[1] * a[0]), y_segments)
        return dx_by_halves(dy, cos, sin), dcos, dsin

    return {
        "rope": {"whole": forward_whole, "halves": forward_by_halves},
        "rope_grad dx": {"whole": dx_whole, "halves": dx_by_halves},
        "rope_grad dx,dcos,dsin": {"whole": gradients_whole, "halves": gradients_by_halves},
    }


def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    return ops.Split(-1, 2)(x)


def benchmarks(layout: str, batch: int, heads: int, sequence: int, head_size: int) -> Iterator[Benchmark]:
    if layout not in ("BNSD", "BSND", "SBND"):
        raise ValueError(f"layout must be BNSD, BSND or SBND, got {layout!r}")
    if head_size % 4:
        raise ValueError(f"head_size must be a multiple of 4, got {head_size}")
    lengths = {"B": batch, "N": heads, "S": sequence, "D": head_size}
    for mode in MODE_NAMES:
        yield from _in_mode(mode, layout, tuple(lengths[axis] for axis in layout))


def _in_mode(mode: str, layout: str, shape: tuple[int, ...]) -> Iterator[Benchmark]:
    table = tuple(length if axis in "SD" else 1 for axis, length in zip(layout, shape, strict=True))
    settings = (mode, shape[-1], (layout.index("B"), layout.index("N")))
    composed = compositions(*settings, halves, ops.concat)
    number = MODE_NAMES.index(mode)

    def forward(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return rotary_position_embedding(x, cos, sin, number)

    def dx(dy: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return rotary_position_embedding_grad(dy, cos, sin, None, number)[0]

    def gradients(dy: Tensor, cos: Tensor, sin: Tensor, x: Tensor) -> object:
        return rotary_position_embedding_grad(dy, cos, sin, x, number)

    for operator, fused, inputs, tensors, tables in (
        ("rope", forward, lambda: uniform(shape, table, table), 2, 2),
        ("rope_grad dx", dx, lambda: uniform(shape, table, table), 2, 2),
        ("rope_grad dx,dcos,dsin", gradients, lambda: uniform(shape, table, table, shape), 3, 4),
    ):
        yield Benchmark(
            operator,
            "x".join(map(str, shape)),
            inputs,
            tensors * math.prod(shape) + tables * math.prod(table),
            {"ms_ops": {"fused": fused}, "mindspore": composed[operator]},
            variant=f"{layout} {mode}",
            in_torch=partial(in_torch, operator, *settings),
        )


def in_torch(operator: str, mode: str, head_size: int, shared_axes: tuple[int, ...]) -> InTorch:
    import torch

    composed = compositions(mode, head_size, shared_axes, lambda x: x.chunk(2, -1), torch.cat)[operator]
    x_segments, y_segments = segment_counts(mode, head_size)

    def members(*tensors: torch.Tensor) -> list[tuple[torch.Tensor, ...]]:
        return [tensor.unflatten(-1, (x_segments, 2, -1)).unbind(-2) for tensor in tensors]

    def forward(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        result = x * cos
        y, a, s = members(result, x, sin)
        y[0].addcmul_(a[1], s[0], value=-1)
        y[1].addcmul_(a[0], s[1])
        return result

    def dx(dy: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        result = dy * cos
        d, g, s = members(result, dy, sin)
        d[0].addcmul_(g[1], s[1])
        d[1].addcmul_(g[0], s[0], value=-1)
        return result

    in_place = {"rope": forward, "rope_grad dx": dx}.get(operator) if x_segments == y_segments else None
    return InTorch({**composed, "in place": in_place} if in_place else composed, composed)
