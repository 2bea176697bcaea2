"""NSA compression and its gradient."""

import itertools
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from tests_st.harness.table import ExampleNames, Operator, Random, Refusal, Sample


def window_starts(ends, block, stride):
    spans = itertools.pairwise([0, *ends])
    return np.array([row for start, end in spans for row in range(start, end - block + 1, stride)], np.int64)


def compress(input, weight, compress_block_size, compress_stride, actual_seq_len, act_seq_len_type=0, layout="TND"):
    starts = window_starts(actual_seq_len, compress_block_size, compress_stride)
    return sum(weight[j, :, None] * input[starts + j] for j in range(compress_block_size))


def compress_grad(output_grad, input, weight, compress_block_size, compress_stride, actual_seq_len, **defaults):
    starts = window_starts(actual_seq_len, compress_block_size, compress_stride)
    d_input, d_weight = np.zeros_like(input), np.zeros_like(weight)
    for j in range(compress_block_size):
        d_input[starts + j] += weight[j, :, None] * output_grad
        d_weight[j] = (output_grad * input[starts + j]).sum((0, 2))
    return d_input, d_weight


@dataclass(frozen=True)
class Packing:
    """Sequences of these lengths, end to end. The defaults are the smallest sizes that a chip's kernel takes."""

    lengths: tuple[int, ...]
    block: int = 16
    stride: int = 16
    heads: int = 1
    width: int = 16

    @property
    def ends(self):
        return tuple(itertools.accumulate(self.lengths))

    def forward(self):
        return Sample(
            input=Random(sum(self.lengths), self.heads, self.width),
            weight=Random(self.block, self.heads),
            compress_block_size=self.block,
            compress_stride=self.stride,
            actual_seq_len=self.ends,
        )

    def backward(self):
        windows = len(window_starts(self.ends, self.block, self.stride))
        return Sample(output_grad=Random(windows, self.heads, self.width), **self.forward().arguments)


TYPICAL = Packing((5, 2, 4), block=3, stride=2, heads=2, width=3)
# From 49 windows on, a core of the chip's backward kernel walks from one sequence into the next.
SHORT_IN_THE_MIDDLE = Packing((48, 5, 768, 0, 33))
PACKINGS = [
    Packing((0, 3, 0, 4, 1), block=1, stride=1, width=1),
    Packing((17,)),
    Packing((16, 1)),
    Packing((9, 4), block=2, stride=3, heads=3, width=2),  # rows between the windows
    Packing((0, 5, 70, 48, 31), block=32, heads=2, width=32),
    SHORT_IN_THE_MIDDLE,
    Packing((48, 0, 768)),
    Packing((23, 40), block=7, stride=2, heads=3, width=67),
    # One limit of the chip's kernel at a time.
    Packing((50,), block=24),
    Packing((50,), stride=32),
    Packing((160,), block=144),
    Packing((16,), heads=129),
    Packing((16,), width=272),
]
EMPTY = [Packing((15, 0, 3)), Packing((0,)), Packing((32,), heads=0), Packing((32,), width=0)]
LARGE = [Packing((700, 9, 0, 1301), 32, 16, 4, 64), Packing((1500, 333), 7, 3, 5, 67), Packing((9001,), 32, 16, 1, 48)]
SERIES = [
    [Packing(lengths, 3, 2, 2, 2) for lengths in ((5, 4), (2, 7), (2, 1), (3, 9))],
    [Packing(lengths, 2, 1, 1, 3) for lengths in ((3, 2, 0), (2, 1, 2), (4, 0, 0))],
]

packings = st.builds(
    lambda lengths, sizes: Packing(tuple(lengths), *sizes),
    st.lists(st.integers(0, 70), min_size=1, max_size=5),
    st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3), st.integers(1, 70))
    | st.tuples(st.sampled_from([16, 32]), st.just(16), st.integers(1, 3), st.sampled_from([16, 48])),
)


def refusals(make):
    def given_the_input(error, **changes):
        """A Cell's constructor cannot know that these are wrong."""
        return Refusal(error, **changes, input=make(TYPICAL).arguments["input"])

    tensors = {name: value for name, value in make(TYPICAL).arguments.items() if isinstance(value, Random)}
    return [
        *(Refusal(ValueError, act_seq_len_type=kind) for kind in (1, 2, -1)),
        *(Refusal(TypeError, act_seq_len_type=kind) for kind in (False, 0.0)),
        *(Refusal(ValueError, layout=layout) for layout in ("BSND", "tnd")),
        Refusal(TypeError, layout=None),
        *(Refusal(ValueError, compress_stride=stride) for stride in (0, -2)),
        *(Refusal(TypeError, compress_stride=stride) for stride in (True, 2.0)),
        Refusal(ValueError, compress_block_size=0),
        Refusal(TypeError, compress_block_size=3.0),
        *(given_the_input(ValueError, actual_seq_len=ends) for ends in ((5, 7, 10), (5, 7, 12), (5, 2, 4))),
        *(Refusal(ValueError, actual_seq_len=ends) for ends in ((7, 5, 11), (-1, 7, 11), ())),
        *(Refusal(TypeError, actual_seq_len=ends) for ends in (11, (5.0, 7, 11), (True, 7, 11))),
        given_the_input(TypeError, actual_seq_len=None),
        given_the_input(TypeError, actual_seq_len=np.array([5, 7, 11])),
        Refusal(TypeError, **{name: Random(*value.shape, dtype="int32") for name, value in tensors.items()}),
        Refusal(TypeError, weight=Random(3, 2, dtype="float16")),
        Refusal(ValueError, input=Random(11, 6)),
        *(Refusal(ValueError, weight=Random(*shape)) for shape in ((3,), (3, 1), (4, 2))),
    ]


def shared_columns(make, aclnn, *example_outputs):
    spelling = {
        "output_grad": "outputGrad",
        "input": "input",
        "weight": "weight",
        "compress_block_size": "compressBlockSize",
        "compress_stride": "compressStride",
        "actual_seq_len": "actSeqLenOptional",
        "act_seq_len_type": "actSeqLenType",
        "layout": "layoutOptional",
    }
    spelled_out = make(TYPICAL).but(actual_seq_len=list(TYPICAL.ends), act_seq_len_type=0, layout="TND")
    return {
        "typical": make(TYPICAL),
        "samples": [*map(make, PACKINGS), spelled_out],
        "empty_samples": list(map(make, EMPTY)),
        "large_samples": list(map(make, LARGE)),
        "series": [list(map(make, series)) for series in SERIES],
        "strategy": packings.map(make),
        "aclnn": aclnn,
        "examples": ExampleNames(aclnn, spelling, example_outputs),
    }


_SETTINGS = "compress_block_size, compress_stride, *, actual_seq_len, act_seq_len_type=0, layout='TND'"
OPERATORS = [
    Operator(
        name="nsa_compress",
        signature=f"(input, weight, {_SETTINGS})",
        reference=compress,
        output_dtypes=("input",),
        differentiable=("input", "weight"),
        refusals=refusals(Packing.forward),
        cell="NsaCompress",
        **shared_columns(Packing.forward, "aclnnNsaCompress", "output"),
    ),
    Operator(
        name="nsa_compress_grad",
        signature=f"(output_grad, input, weight, {_SETTINGS})",
        reference=compress_grad,
        output_dtypes=("input", "weight"),
        differentiable=("output_grad", "input", "weight"),
        streamed_samples=[Packing((9000, 7, 7500), 32, 16, 4, 128).backward()],
        refusals=[
            *refusals(Packing.backward),
            Refusal(TypeError, output_grad=Random(3, 2, 3, dtype="float16")),
            *(Refusal(ValueError, output_grad=Random(*shape)) for shape in ((4, 2, 3), (3, 2, 1), (3, 6))),
        ],
        **shared_columns(Packing.backward, "aclnnNsaCompressGrad", "inputGradOut", "weightGradOut"),
    ),
]
