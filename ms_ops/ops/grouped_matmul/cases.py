"""GroupedMatmul: the reference, samples, refusals and benchmarks."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from types import ModuleType

import numpy as np
from mindspore import Tensor, ops

from ...testing.cases import (
    BadContent,
    Benchmark,
    Draw,
    Function,
    InTorch,
    MachineCheck,
    OperatorCases,
    Random,
    Refusal,
    Sample,
    uniform,
)
from . import grouped_matmul, grouped_matmul_input_grad, grouped_matmul_weight_grad


def reference(x: np.ndarray, weight: np.ndarray, group_sizes: np.ndarray) -> np.ndarray:
    group_of_row = np.searchsorted(np.cumsum(group_sizes), np.arange(len(x)), side="right")
    y = np.zeros((len(x), weight.shape[2]), x.dtype)
    for group, matrix in enumerate(weight):
        y[group_of_row == group] = x[group_of_row == group] @ matrix
    return y


def grouped(sizes: Sequence[int], in_features: int, out_features: int, spare: int = 0, dtype: str = "int32") -> Sample:
    """`spare` rows follow the last group."""
    return Sample(
        x=Random(sum(sizes) + spare, in_features),
        weight=Random(len(sizes), in_features, out_features),
        group_sizes=np.array(sizes, dtype),
    )


def drawn(draw: Draw, st: ModuleType) -> Sample:
    sizes, widths = draw(st.lists(st.integers(0, 14), max_size=5)), st.integers(0, 70)
    return grouped(
        sizes, draw(widths), draw(widths), draw(st.integers(0, 2)), draw(st.sampled_from(["int32", "int64"]))
    )


TYPICAL = grouped([2, 0, 3], 4, 6, spare=1)
OPERATORS = [
    OperatorCases(
        name="grouped_matmul",
        signature="(x, weight, group_sizes)",
        reference=reference,
        output_dtypes=("x",),
        differentiable=("x", "weight"),
        typical=TYPICAL,
        samples=[
            grouped([1, 3], 2, 4, dtype="int64"),
            grouped([0, 7, 1, 0], 3, 5, spare=2),
            grouped([1], 1, 1),
            grouped([0, 0], 2, 3, spare=3),
            grouped([2, 1], 9, 1, dtype="int64"),
            grouped([13, 50, 4], 259, 67, spare=1),
        ],
        empty_samples=[grouped([0, 0], 3, 4), grouped([], 3, 4, spare=2), grouped([1, 2], 0, 4), grouped([1, 2], 3, 0)],
        large_samples=[grouped([541, 0, 3, 70, 17], 300, 270, spare=5)],
        streamed_samples=[grouped([2001, 0, 2100], 3, 4099, spare=3)],
        series=[[TYPICAL, grouped([1, 4], 2, 3), grouped([0, 0, 0], 4, 6), grouped([0, 1, 0], 4, 6, spare=2)]],
        drawn=drawn,
        bad_contents=[
            BadContent(TYPICAL, "group_sizes", -7),
            BadContent(TYPICAL, "group_sizes", 5),
            BadContent(grouped([1, 3], 2, 4, dtype="int64"), "group_sizes", 2**63 - 1),
        ],
        machine_checks=[
            MachineCheck([grouped([5, 0, 9], 16, 32, spare=2)], calls=1),
            # That CANN zeroes the weight's gradient if there are no rows at all is known only from its source.
            MachineCheck(
                [grouped([5, 0, 9], 16, 32), grouped([0, 0, 0], 16, 32)],
                "with a changing row count",
                large=True,
                ascend_only=True,
                modes=["dynamic shapes"],
                calls=1,
            ),
        ],
        refusals=[
            Refusal(TypeError, x=Random(6, 4, dtype="int32")),
            Refusal(ValueError, x=Random(1, 6, 4)),
            Refusal(TypeError, weight=Random(3, 4, 6, dtype="float64")),
            Refusal(ValueError, weight=Random(4, 6)),
            Refusal(ValueError, weight=Random(3, 5, 6)),
            Refusal(TypeError, group_sizes=Random(3, dtype="float32")),
            Refusal(ValueError, group_sizes=np.array([2, 3], np.int32)),
            Refusal(ValueError, group_sizes=np.array([[2, 0, 3]], np.int32)),
        ],
        cell="GroupedMatmul",
        aclnn=None,
        examples=None,
    ),
]


# The benchmark. The groups are equal, so the rivals may use a batched product, which a real layer could not.

TINY_BENCHMARK = {"groups": 2, "rows_per_group": 8, "in_features": 8, "out_features": 16}

# For each operator, whether its first and its second factor is transposed.
_PRODUCTS: dict[str, tuple[Function, bool, bool]] = {
    "grouped_matmul": (grouped_matmul, False, False),
    "grouped_matmul_input_grad": (grouped_matmul_input_grad, False, True),
    "grouped_matmul_weight_grad": (grouped_matmul_weight_grad, True, False),
}


def benchmarks(groups: int, rows_per_group: int, in_features: int, out_features: int) -> Iterator[Benchmark]:
    rows = groups * rows_per_group
    x, weight, y = (rows, in_features), (groups, in_features, out_features), (rows, out_features)
    for name, factors in zip(_PRODUCTS, ((x, weight), (y, weight), (x, y)), strict=True):
        yield Benchmark(
            name,
            f"{groups}x{rows_per_group}x{in_features}x{out_features}",
            partial(_inputs, factors, groups, rows_per_group),
            rows * (in_features + out_features) + groups * in_features * out_features,
            _formulations(name, groups),
            partial(in_torch, name, groups, rows_per_group),
            indices_moved=groups,
        )


def _inputs(factors: Sequence[tuple[int, ...]], groups: int, rows_per_group: int) -> tuple[np.ndarray, ...]:
    return *uniform(*factors), np.full(groups, rows_per_group, np.int32)


def _formulations(name: str, groups: int) -> dict[str, dict[str, Function]]:
    operator, transposes_left, transposes_right = _PRODUCTS[name]
    multiply = ops.BatchMatMul(transposes_left, transposes_right)

    def fused(left: Tensor, right: Tensor, group_sizes: Tensor) -> Tensor:
        return operator(left, right, group_sizes)

    def batched(left: Tensor, right: Tensor, group_sizes: Tensor) -> Tensor:
        result = multiply(left.reshape(groups, -1, left.shape[-1]), right.reshape(groups, -1, right.shape[-1]))
        return result if transposes_left else result.reshape(-1, result.shape[-1])

    return {"ms_ops": {"fused": fused}, "mindspore": {"batched": batched}}


def in_torch(name: str, groups: int, rows_per_group: int) -> InTorch:
    import torch

    _, transposes_left, transposes_right = _PRODUCTS[name]
    ends = torch.tensor(list(itertools.accumulate([rows_per_group] * groups)), dtype=torch.int32)

    def stacked(factor: torch.Tensor, transposed: bool) -> torch.Tensor:
        matrices = factor.view(groups, -1, factor.shape[-1])
        return matrices.mT if transposed else matrices

    def batched(left: torch.Tensor, right: torch.Tensor, group_sizes: torch.Tensor) -> torch.Tensor:
        result = torch.bmm(stacked(left, transposes_left), stacked(right, transposes_right))
        return result if transposes_left else result.flatten(0, 1)

    def grouped_mm(left: torch.Tensor, right: torch.Tensor, group_sizes: torch.Tensor) -> torch.Tensor:
        left, right = left.mT if transposes_left else left, right.mT if transposes_right else right
        return torch.nn.functional.grouped_mm(left, right, offs=ends)

    return InTorch({"grouped_mm": grouped_mm, "batched": batched}, {"batched": batched})
