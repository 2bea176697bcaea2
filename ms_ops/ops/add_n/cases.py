"""AddN: references, samples, refusals and benchmarks."""

from collections.abc import Iterator

from mindspore import Tensor, ops

from ...library import FLOATS
from ...testing.cases import (
    Benchmark,
    ExampleNames,
    InTorch,
    MachineCheck,
    OperatorCases,
    Random,
    Refusal,
    Sample,
    uniform,
)
from . import add_n


def terms(count: int, *shape: int) -> Sample:
    return Sample(tensors=[Random(*shape)] * count)


OPERATORS = [
    OperatorCases(
        name="add_n",
        signature="(tensors, *, round_once=True)",
        reference=lambda tensors, round_once=True: sum(tensors),
        output_dtypes=("tensors",),
        differentiable=("tensors",),
        dtypes=(*FLOATS, "int32", "int64"),
        typical=terms(3, 2, 5),
        samples=[
            Sample(tensors=(Random(3), Random(3))),
            terms(2, 5).but(round_once=False),
            *(terms(2, *(2, 1, 3, 1, 1, 2, 1, 1)[:rank]) for rank in range(9)),
            *(terms(count, 37) for count in (1, 4, 5, 8, 9, 17, 70)),
            *(terms(3, size) for size in (1, 15, 16, 63, 64, 65, 4099)),
        ],
        empty_samples=[terms(2, 0), terms(3, 2, 0, 3), terms(1, 0, 4)],
        large_samples=[terms(5, 701, 999)],
        streamed_samples=[terms(2, 1409, 4096)],
        series=[[terms(3, rows, width) for rows, width in ((2, 3), (5, 1), (0, 4), (1, 19))]],
        drawn=lambda draw, st: terms(draw(st.integers(1, 20)), *draw(st.lists(st.integers(0, 19), max_size=3))),
        machine_checks=[
            MachineCheck([terms(3, 2, 8)]),
            # Above 400,000 bytes a copy is a kernel, which CANN may replay from its cache.
            MachineCheck([terms(1, 100_001), terms(1, 100_003)], "of one tensor of 400 KB", large=True, calls=8),
        ],
        refusals=[
            Refusal(ValueError, tensors=[]),
            Refusal(TypeError, round_once=0),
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


# The benchmark. The backward pass hands the gradient on and runs no kernel, so it has no row.

TINY_BENCHMARK = {"count": 3, "elements": 37}


def fused(*tensors: Tensor) -> Tensor:
    return add_n(tensors)


def builtin(*tensors: Tensor) -> Tensor:
    return ops.addn(tensors)


def chain(*tensors: Tensor) -> Tensor:
    total = tensors[0]
    for tensor in tensors[1:]:
        total = total + tensor
    return total


def benchmarks(count: int, elements: int) -> Iterator[Benchmark]:
    yield Benchmark(
        "add_n",
        f"{count} x {elements}",
        lambda: uniform(*[(elements,)] * count),
        (count + 1) * elements,
        {"ms_ops": {"fused": fused}, "mindspore": {"addn": builtin, "chain": chain}},
        in_torch,
    )


def in_torch() -> InTorch:
    import torch

    def in_place(first: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        total = first + others[0] if others else first.clone()
        for other in others[1:]:
            total += other
        return total

    return InTorch({"chain": in_place})
