"""AddN."""

from hypothesis import strategies as st

from tests_st.harness.arrays import FLOATS
from tests_st.harness.table import ExampleNames, Operator, Random, Refusal, Sample


def terms(count, *shape):
    return Sample(tensors=[Random(*shape)] * count)


OPERATORS = [
    Operator(
        name="add_n",
        signature="(tensors)",
        reference=lambda tensors: sum(tensors),
        output_dtypes=("tensors",),
        differentiable=("tensors",),
        dtypes=(*FLOATS, "int32", "int64"),
        typical=terms(3, 2, 5),
        samples=[
            Sample(tensors=(Random(3), Random(3))),
            *(terms(2, *(2, 1, 3, 1, 1, 2, 1, 1)[:rank]) for rank in range(9)),
            *(terms(count, 37) for count in (1, 4, 5, 8, 9, 17, 70)),
            *(terms(3, size) for size in (1, 15, 16, 63, 64, 65, 4099)),
        ],
        empty_samples=[terms(2, 0), terms(3, 2, 0, 3), terms(1, 0, 4)],
        large_samples=[terms(5, 701, 999)],
        streamed_samples=[terms(2, 1409, 4096)],
        series=[[terms(3, rows, width) for rows, width in ((2, 3), (5, 1), (0, 4), (1, 19))]],
        strategy=st.builds(
            lambda count, shape: terms(count, *shape), st.integers(1, 20), st.lists(st.integers(0, 19), max_size=3)
        ),
        refusals=[
            Refusal(ValueError, tensors=[]),
            Refusal(TypeError, tensors=Random(2, 3)),
            Refusal(TypeError, tensors=None),
            Refusal(TypeError, tensors=[Random(2), 1.0]),
            Refusal(TypeError, tensors=[Random(2), Random(2, dtype="float16")]),
            *(Refusal(TypeError, tensors=[Random(2, dtype=dtype)] * 2) for dtype in ("float64", "int8", "bool")),
            Refusal(ValueError, tensors=[Random(2, 3), Random(1, 3)]),
            Refusal(ValueError, tensors=[Random(2, 3), Random(2, 3), Random(3, 2)]),
            Refusal(ValueError, tensors=[Random(), Random(1)]),
            Refusal(ValueError, tensors=[Random(*[1] * 9)] * 2),
        ],
        cell="AddN",
        aclnn="aclnnAddN",
        examples=ExampleNames("aclnnAddN", {"tensors": "tensors"}, ("out",)),
    )
]
