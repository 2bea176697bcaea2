"""L2Normalize and INTrainingReduceV2."""

import numpy as np
from hypothesis import strategies as st

from tests_st.harness.table import ExampleNames, Operator, Random, Refusal, Sample


def l2_normalize(x, axis, epsilon=1e-4):
    axes = tuple({int(each) % x.ndim for each in np.ravel(axis)})
    return x / np.sqrt(np.maximum((x * x).sum(axes, keepdims=True), epsilon))


def in_training_reduce_v2(x, data_format="NCHW"):
    spatial = tuple(range(2, x.ndim) if data_format == "NCHW" else range(1, x.ndim - 1))
    return x.sum(spatial, keepdims=True), (x * x).sum(spatial, keepdims=True)


def over(axis, *shape, **settings):
    return Sample(x=Random(*shape), axis=axis, **settings)


def first(*shape):
    return Sample(x=Random(*shape))


def last(*shape):
    return Sample(x=Random(*shape), data_format="NHWC")


def shapes(least_rank):
    sizes = st.lists(st.integers(1, 5), min_size=least_rank - 1, max_size=4)
    return st.builds(lambda rest, long: [*rest, long], sizes, st.integers(0, 70)).flatmap(st.permutations)


@st.composite
def normalizations(draw):
    shape = draw(shapes(1))
    axes = draw(st.lists(st.integers(-len(shape), len(shape) - 1), max_size=4))
    return over(axes, *shape, epsilon=draw(st.sampled_from([1e-12, 1e-4, 3.0])))


RANK_8, RANK_9 = (2, 1, 3, 1, 2, 2, 1, 2), (1,) * 9
OPERATORS = [
    Operator(
        name="l2_normalize",
        signature="(x, axis, epsilon=0.0001)",
        reference=l2_normalize,
        output_dtypes=("x",),
        differentiable=("x",),
        # An epsilon near the number of terms puts some of the sums on each side of it.
        typical=over(1, 4, 3, 2, epsilon=2.5),
        samples=[
            over(0, 5),
            over(-1, 6, 4, epsilon=3),
            over((), 3, 4, epsilon=0.5),
            over([0, -1, 2], 2, 3, 4, epsilon=0.0),
            over((2, 1), 2, 3, 2, 2, epsilon=-1.0),
            over((0, 2, 5, 7), *RANK_8, epsilon=20.0),
            over((0, 1), 3, 4),
            over(np.int64(1), 3, 1, 2, epsilon=0.5),
            over(1, 7, 67),
            over(1, 2, 4099),
            over(1, 2, 5, 67),
            over((0, 2), 3, 5, 33),
        ],
        empty_samples=[over(1, 0, 3), over(1, 3, 0), over((0, 2), 2, 0, 3)],
        large_samples=[over(-1, 701, 999), over(0, 431, 2501), over((0, 2), 31, 101, 203), over(0, 700_001)],
        streamed_samples=[over(-1, 2101, 4096)],
        series=[
            [over(-1, *shape, epsilon=2.5) for shape in ((2, 3), (5, 2), (0, 4), (1, 19))],
            [over((0, 2), *shape) for shape in ((2, 3, 2), (3, 1, 4))],
        ],
        strategy=normalizations(),
        refusals=[
            *(Refusal(ValueError, axis=axis, x=Random(4, 3, 2)) for axis in (3, -4, (0, 3))),
            *(Refusal(TypeError, axis=axis) for axis in (True, 1.0, None, (0, 1.0), "1")),
            *(Refusal(ValueError, epsilon=epsilon) for epsilon in (float("nan"), float("inf"), -float("inf"), 1e-60)),
            *(Refusal(TypeError, epsilon=epsilon) for epsilon in (True, None, "1e-4")),
            Refusal(TypeError, x=Random(4, 3, 2, dtype="int32")),
            Refusal(ValueError, x=Random(), axis=()),
            Refusal(ValueError, x=Random(*RANK_9)),
        ],
        cell="L2Normalize",
        aclnn=None,
        examples=ExampleNames("L2Normalize", {"x": "x", "axis": "axis", "epsilon": "eps"}, ("y",)),
    ),
    Operator(
        name="in_training_reduce_v2",
        signature="(x, data_format='NCHW')",
        reference=in_training_reduce_v2,
        output_dtypes=("float32", "float32"),
        differentiable=("x",),
        typical=Sample(x=Random(2, 3, 2, 4), data_format="NCHW"),
        samples=[
            make(*shape)
            for shape in ((2, 3), (2, 3, 4), (2, 3, 2, 4), RANK_8, (2, 67, 3, 33), (1, 1, 4099, 1))
            for make in (first, last)
        ],
        empty_samples=[first(2, 3, 0, 2), last(2, 0, 2, 3), first(0, 3, 2), last(2, 3, 0)],
        large_samples=[first(3, 37, 79, 81), last(3, 79, 81, 37), first(1, 3, 499, 501), last(1, 499, 501, 3)],
        series=[
            [make(*shape) for shape in ((2, 3, 2, 2), (1, 2, 5, 1), (2, 2, 0, 3), (1, 1, 3, 7))]
            for make in (first, last)
        ],
        strategy=st.builds(lambda make, shape: make(*shape), st.sampled_from([first, last]), shapes(2)),
        refusals=[
            *(Refusal(ValueError, data_format=name) for name in ("NCDHW", "nchw")),
            *(Refusal(TypeError, data_format=name) for name in (None, 0)),
            Refusal(TypeError, x=Random(2, 3, 2, 4, dtype="int32")),
            *(Refusal(ValueError, x=Random(*shape)) for shape in ((), RANK_9, (3,))),
        ],
        cell="INTrainingReduceV2",
        aclnn=None,
        examples=ExampleNames("INTrainingReduceV2", {"x": "x"}, ("sum", "square_sum")),
    ),
]
