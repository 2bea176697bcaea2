"""Rotary position embedding and its gradient."""

import functools
import itertools

import numpy as np
from hypothesis import strategies as st

from tests_st.harness.table import ExampleNames, Operator, Random, Refusal, Sample

MODE_NAMES = ("half", "interleave", "quarter", "interleave-half")


@functools.cache
def matrices(mode, width):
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


def rope(x, cos, sin, mode=0):
    keep, turn = matrices(mode, x.shape[-1])
    return (x @ keep) * cos + (x @ turn) * sin


def rope_grad(dy, cos, sin, x=None, mode=0):
    keep, turn = matrices(mode, dy.shape[-1])
    dx = (dy * cos) @ keep.T + (dy * sin) @ turn.T
    if x is None:
        return dx, None, None
    broadcast = tuple(axis for axis, size in enumerate(cos.shape) if size == 1)
    return dx, (dy * (x @ keep)).sum(broadcast, keepdims=True), (dy * (x @ turn)).sum(broadcast, keepdims=True)


def forward(shape, table, **settings):
    return Sample(x=Random(*shape), cos=Random(*table), sin=Random(*table), **settings)


def backward(shape, table, with_x=True, **settings):
    sample = Sample(dy=Random(*shape), cos=Random(*table), sin=Random(*table), **settings)
    return sample.but(x=Random(*shape)) if with_x else sample


def broadcasts(shape):
    return [(*leading, shape[-1]) for leading in itertools.product(*((1, size) for size in shape[:-1]))]


@st.composite
def geometries(draw):
    mode = draw(st.integers(0, 3))
    leading = draw(st.lists(st.integers(0, 6), min_size=2, max_size=3))
    shape = (*leading, draw(st.integers(1, 70)) * (4 if mode == 2 else 2))
    return {"shape": shape, "table": draw(st.sampled_from(broadcasts(shape))), "mode": mode}


def samples(make):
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


def refusals(main, make):
    def reshaped(shape, table, **settings):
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


def shared_columns(make):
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
    Operator(
        name="rotary_position_embedding",
        signature="(x, cos, sin, mode=0)",
        reference=rope,
        output_dtypes=("x",),
        differentiable=("x", "cos", "sin"),
        samples=samples(forward),
        streamed_samples=[forward((2, 33, 1001, 128), (1, 1, 1001, 128), mode=mode) for mode in (0, 1)],
        strategy=geometries().map(lambda geometry: forward(**geometry)),
        refusals=refusals("x", forward),
        cell="RotaryPositionEmbedding",
        aclnn="aclnnRotaryPositionEmbedding",
        examples=ExampleNames(
            "aclnnRotaryPositionEmbedding", {"x": "x", "cos": "cos", "sin": "sin", "mode": "mode"}, ("out",)
        ),
        **shared_columns(forward),
    ),
    Operator(
        name="rotary_position_embedding_grad",
        signature="(dy, cos, sin, x=None, mode=0)",
        reference=rope_grad,
        output_dtypes=("dy", "cos", "sin"),
        differentiable=("dy", "cos", "sin", "x"),
        samples=[*(backward((3, 2, 8), (3, 1, 8), with_x=False, mode=mode) for mode in range(4)), *samples(backward)],
        streamed_samples=[backward((2, 1001, 33, 128), (1, 1001, 1, 128), with_x=False, mode=3)],
        strategy=st.builds(lambda geometry, with_x: backward(**geometry, with_x=with_x), geometries(), st.booleans()),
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
