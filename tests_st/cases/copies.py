"""Assign and TensorMove."""

from hypothesis import strategies as st

from tests_st.harness.arrays import FLOATS
from tests_st.harness.table import ExampleNames, Operator, Random, Refusal, Sample

INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = (*FLOATS, "float64", "complex64", "bool", *INTEGERS)


def assigned(*shape):
    return Sample(ref=Random(*shape), value=Random(*shape))


def moved(*shape):
    return Sample(x=Random(*shape))


def shared_columns(make):
    return {
        "dtypes": DTYPES,
        "typical": make(2, 3),
        "samples": [make(), make(1), make(3, 67), make(2, 1, 3, 1, 1, 2, 1, 1), make(4099)],
        "empty_samples": [make(0), make(2, 0, 3)],
        "large_samples": [make(701, 999)],
        "streamed_samples": [make(2101, 4099)],
        "strategy": st.lists(st.integers(0, 19), max_size=3).map(lambda shape: make(*shape)),
    }


OPERATORS = [
    Operator(
        name="assign",
        signature="(ref, value)",
        reference=lambda ref, value: value,
        output_dtypes=("ref",),
        differentiable=(),
        overwrites=("ref",),
        # A Parameter keeps its shape, so only `value` can be of unknown shape in a graph.
        series=[[assigned(2, 3)] * 2],
        refusals=[
            Refusal(TypeError, value=1.0),
            Refusal(TypeError, value=Random(2, 3, dtype="float16")),
            Refusal(TypeError, **{name: Random(2, 3, dtype="complex128") for name in ("ref", "value")}),
            Refusal(ValueError, **assigned(*[1] * 9).arguments),
            *(Refusal(ValueError, value=Random(*shape)) for shape in ((), (1,), (1, 3), (1, 2, 3), (3, 2))),
        ],
        cell="Assign",
        aclnn=None,  # MindSpore's own operator makes the call
        examples=ExampleNames("Assign", {"ref": "ref", "value": "value"}, ("ref",)),
        **shared_columns(assigned),
    ),
    Operator(
        name="tensor_move",
        signature="(x)",
        reference=lambda x: x,
        output_dtypes=("x",),
        differentiable=("x",),
        series=[[moved(2, 3), moved(5, 1), moved(0, 4), moved(1, 19)]],
        refusals=[
            Refusal(TypeError, x=1.0),
            Refusal(TypeError, x=Random(2, 3, dtype="complex128")),
            Refusal(ValueError, x=Random(*[1] * 9)),
        ],
        cell="TensorMove",
        aclnn="aclnnInplaceCopy",
        examples=ExampleNames("TensorMove", {"x": "x"}, ("y",)),
        **shared_columns(moved),
    ),
]
