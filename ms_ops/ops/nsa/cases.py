"""NSA compression and its gradient: references, samples, refusals and benchmarks."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from mindspore import Tensor, ops

from ...testing.cases import (
    Benchmark,
    Draw,
    ExampleNames,
    InTorch,
    MachineCheck,
    OperatorCases,
    Random,
    Refusal,
    Sample,
    uniform,
)
from . import nsa_compress, nsa_compress_grad


def window_starts(ends: Sequence[int], block: int, stride: int) -> np.ndarray:
    spans = itertools.pairwise([0, *ends])
    return np.array([row for start, end in spans for row in range(start, end - block + 1, stride)], np.int64)


def compress(
    input: np.ndarray,
    weight: np.ndarray,
    compress_block_size: int,
    compress_stride: int,
    actual_seq_len: Sequence[int],
    act_seq_len_type: int = 0,
    layout: str = "TND",
) -> np.ndarray:
    starts = window_starts(actual_seq_len, compress_block_size, compress_stride)
    return functools.reduce(np.add, (weight[j, :, None] * input[starts + j] for j in range(compress_block_size)))


def compress_grad(
    output_grad: np.ndarray,
    input: np.ndarray,
    weight: np.ndarray,
    compress_block_size: int,
    compress_stride: int,
    actual_seq_len: Sequence[int],
    **defaults: object,
) -> tuple[np.ndarray, np.ndarray]:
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
    padding: int = 0  # rows after the last sequence

    @property
    def ends(self) -> tuple[int, ...]:
        return tuple(itertools.accumulate(self.lengths))

    def forward(self) -> Sample:
        return Sample(
            input=Random(sum(self.lengths) + self.padding, self.heads, self.width),
            weight=Random(self.block, self.heads),
            compress_block_size=self.block,
            compress_stride=self.stride,
            actual_seq_len=self.ends,
        )

    def backward(self) -> Sample:
        windows = len(window_starts(self.ends, self.block, self.stride))
        return Sample(output_grad=Random(windows, self.heads, self.width), **self.forward().arguments)


TYPICAL = Packing((5, 2, 4), block=3, stride=2, heads=2, width=3)
# From 49 windows on, a core of the chip's backward kernel walks from one sequence into the next.
SHORT_IN_THE_MIDDLE = Packing((48, 5, 768, 0, 33))
PACKINGS = [
    Packing((0, 3, 0, 4, 1), block=1, stride=1, width=1),
    Packing((17,)),
    Packing((16, 3), padding=17),
    Packing((5, 2), block=2, stride=1, width=2, padding=3),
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


def drawn_packing(draw: Draw, st: ModuleType) -> Packing:
    lengths = draw(st.lists(st.integers(0, 70), min_size=1, max_size=5))
    any_sizes = st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3), st.integers(1, 70))
    for_a_chip = st.tuples(st.sampled_from([16, 32]), st.just(16), st.integers(1, 3), st.sampled_from([16, 48]))
    block, stride, heads, width = draw(any_sizes | for_a_chip)
    return Packing(tuple(lengths), block, stride, heads, width, padding=draw(st.sampled_from([0, 0, 1, 40])))


def refusals(make: Callable[..., Sample]) -> list[Refusal]:
    def given_the_input(error: type[Exception], **changes: object) -> Refusal:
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
        *(given_the_input(ValueError, actual_seq_len=ends) for ends in ((5, 7, 12), (5, 2, 4))),
        *(Refusal(ValueError, actual_seq_len=ends) for ends in ((7, 5, 11), (-1, 7, 11), ())),
        *(Refusal(TypeError, actual_seq_len=ends) for ends in (11, (5.0, 7, 11), (True, 7, 11))),
        given_the_input(TypeError, actual_seq_len=None),
        given_the_input(TypeError, actual_seq_len=np.array([5.0, 7, 11])),
        Refusal(TypeError, **{name: Random(*value.shape, dtype="int32") for name, value in tensors.items()}),
        Refusal(TypeError, weight=Random(3, 2, dtype="float16")),
        Refusal(ValueError, input=Random(11, 6)),
        *(Refusal(ValueError, weight=Random(*shape)) for shape in ((3,), (3, 1), (4, 2))),
    ]


def shared_columns(make: Callable[..., Sample], aclnn: str, *example_outputs: str) -> dict[str, Any]:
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
        "drawn": lambda draw, st: make(drawn_packing(draw, st)),
        "aclnn": aclnn,
        "examples": ExampleNames(aclnn, spelling, example_outputs),
    }


_SETTINGS = "compress_block_size, compress_stride, *, actual_seq_len, act_seq_len_type=0, layout='TND'"
OPERATORS = [
    OperatorCases(
        name="nsa_compress",
        signature=f"(input, weight, {_SETTINGS})",
        reference=compress,
        output_dtypes=("input",),
        differentiable=("input", "weight"),
        refusals=refusals(Packing.forward),
        machine_checks=[
            MachineCheck([Packing((16, 19)).forward()], dtype="float16"),
            MachineCheck([Packing((32,), 16, 16, 15, 32).forward()], "within the repeat limit", "float16", large=True),
            MachineCheck([Packing((64,), 32, 32, 8, 32).forward()], "past the repeat limit", "float16", large=True),
        ],
        cell="NsaCompress",
        **shared_columns(Packing.forward, "aclnnNsaCompress", "output"),
    ),
    OperatorCases(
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


# The benchmark. The sequences have one length, which lets the built-ins use slices and no gather.

TINY_BENCHMARK = {"sequences": 2, "length": 8, "heads": 3, "head_size": 5, "block": 4, "stride": 2}


def benchmarks(sequences: int, length: int, heads: int, head_size: int, block: int, stride: int) -> Iterator[Benchmark]:
    if block % stride or length % stride or length < block:
        raise ValueError(f"stride {stride} must divide block {block} and length {length}, and a block must fit")
    steps, overlap = length // stride, block // stride
    windows = steps - overlap + 1
    ends = tuple(length * (index + 1) for index in range(sequences))
    packed, weights = (sequences * length, heads, head_size), (block, heads)
    compressed = (sequences * windows, heads, head_size)
    size = f"{'x'.join(map(str, packed))} block {block}/{stride}"

    def fused(x: Tensor, weight: Tensor) -> Tensor:
        return nsa_compress(x, weight, block, stride, actual_seq_len=ends)

    def fused_gradients(dy: Tensor, x: Tensor, weight: Tensor) -> object:
        return nsa_compress_grad(dy, x, weight, block, stride, actual_seq_len=ends)

    def rows(x: Tensor, part: int) -> Tensor:
        """The part-th `stride` rows of every window."""
        return x.reshape(sequences, steps, stride, heads, head_size)[:, part : part + windows]

    def composed(x: Tensor, weight: Tensor) -> Tensor:
        factors = weight.reshape(overlap, stride, heads, 1)
        return ops.addn([(rows(x, part) * factors[part]).sum(2) for part in range(overlap)]).reshape(compressed)

    def gradients(dy: Tensor, x: Tensor, weight: Tensor) -> object:
        factors = weight.reshape(overlap, stride, heads, 1)
        spread = dy.reshape(sequences, windows, 1, heads, head_size)
        margin = ops.zeros((sequences, overlap, 1, heads, head_size), dy.dtype)
        padded = ops.concat((margin, spread, margin), 1)
        terms = [padded[:, overlap - part : overlap - part + steps] * factors[part] for part in range(overlap)]
        d_weight = ops.concat([(rows(x, part) * spread).sum(4).sum((0, 1)) for part in range(overlap)])
        return ops.addn(terms).reshape(packed), d_weight

    yield Benchmark(
        "nsa_compress",
        size,
        lambda: uniform(packed, weights),
        math.prod(packed) + math.prod(weights) + math.prod(compressed),
        {"ms_ops": {"fused": fused}, "mindspore": {"slices": composed}},
        partial(in_torch, False, sequences, steps, stride, overlap),
    )
    yield Benchmark(
        "nsa_compress_grad",
        size,
        lambda: uniform(compressed, packed, weights),
        2 * math.prod(packed) + 2 * math.prod(weights) + math.prod(compressed),
        {"ms_ops": {"fused": fused_gradients}, "mindspore": {"slices": gradients}},
        partial(in_torch, True, sequences, steps, stride, overlap),
    )


def in_torch(gradient: bool, sequences: int, steps: int, stride: int, overlap: int) -> InTorch:
    import torch

    windows = steps - overlap + 1

    def rows(x: torch.Tensor, part: int) -> torch.Tensor:
        return x.unflatten(0, (sequences, steps, stride))[:, part : part + windows]

    def slices(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        factors = weight.view(overlap, stride, -1, 1)
        terms = [(rows(x, part) * factors[part]).sum(2) for part in range(overlap)]
        return sum(terms[1:], terms[0]).flatten(0, 1)

    def row_by_row(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        total = rows(x, 0)[:, :, 0] * weight[0, :, None]
        for row in range(1, overlap * stride):
            total.addcmul_(rows(x, row // stride)[:, :, row % stride], weight[row, :, None])
        return total.flatten(0, 1)

    def gradients(dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> object:
        factors = weight.view(overlap, stride, -1, 1)
        spread = dy.unflatten(0, (sequences, windows, 1))
        padded = torch.nn.functional.pad(spread, (0,) * 6 + (overlap, overlap))
        dx = padded[:, overlap : overlap + steps] * factors[0]
        for part in range(1, overlap):
            dx.addcmul_(padded[:, overlap - part : overlap - part + steps], factors[part])
        return dx.flatten(0, 2), torch.cat([(rows(x, part) * spread).sum(4).sum((0, 1)) for part in range(overlap)])

    return InTorch({"slices": gradients}) if gradient else InTorch({"slices": slices, "rows": row_by_row})
