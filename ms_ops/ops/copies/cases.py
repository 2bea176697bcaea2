"""Assign and TensorMove: references, samples, refusals and benchmarks."""

from collections.abc import Callable, Iterator
from typing import Any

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
from . import assign, tensor_move

INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = (*FLOATS, "float64", "complex64", "bool", *INTEGERS)


def assigned(*shape: int) -> Sample:
    return Sample(ref=Random(*shape), value=Random(*shape))


def moved(*shape: int) -> Sample:
    return Sample(x=Random(*shape))


def shared_columns(make: Callable[..., Sample]) -> dict[str, Any]:
    return {
        "dtypes": DTYPES,
        "typical": make(2, 3),
        "samples": [make(), make(1), make(3, 67), make(2, 1, 3, 1, 1, 2, 1, 1), make(4099)],
        "empty_samples": [make(0), make(2, 0, 3)],
        "large_samples": [make(701, 999)],
        "streamed_samples": [make(2101, 4099)],
        "drawn": lambda draw, st: make(*draw(st.lists(st.integers(0, 19), max_size=3))),
    }


OPERATORS = [
    OperatorCases(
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
        machine_checks=[MachineCheck([assigned(2, 8)])],
        cell="Assign",
        aclnn=None,  # MindSpore's own operator makes the call
        examples=ExampleNames("Assign", {"ref": "ref", "value": "value"}, ("ref",)),
        **shared_columns(assigned),
    ),
    OperatorCases(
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
        machine_checks=[
            MachineCheck([moved(2, 8)]),
            # Above 400,000 bytes a copy is a kernel, which CANN may replay from its cache.
            MachineCheck([moved(100_001)], "of 400 KB", large=True, calls=8),
        ],
        cell="TensorMove",
        aclnn="aclnnInplaceCopy",
        examples=ExampleNames("TensorMove", {"x": "x"}, ("y",)),
        **shared_columns(moved),
    ),
]


# The benchmark. The backward passes run no kernel, so they have no rows.

TINY_BENCHMARK = {"elements": 37}


def fused_move(x: Tensor) -> Tensor:
    return tensor_move(x)


def builtin_move(x: Tensor) -> Tensor:
    return ops.deepcopy(x)


# Neither returns `ref`: a graph copies a Parameter that it has written and then returns.
def fused_assign(ref: Tensor, value: Tensor) -> None:
    assign(ref, value)


def builtin_assign(ref: Tensor, value: Tensor) -> None:
    ops.assign(ref, value)


def benchmarks(elements: int) -> Iterator[Benchmark]:
    yield Benchmark(
        "tensor_move",
        str(elements),
        lambda: uniform((elements,)),
        2 * elements,
        {"ms_ops": {"fused": fused_move}, "mindspore": {"deepcopy": builtin_move}},
        move_in_torch,
    )
    yield Benchmark(
        "assign",
        str(elements),
        lambda: uniform((elements,), (elements,)),
        2 * elements,
        {"ms_ops": {"fused": fused_assign}, "mindspore": {"assign": builtin_assign}},
        assign_in_torch,
        overwrites_first=True,
    )


def move_in_torch() -> InTorch:
    return InTorch({"clone": lambda x: x.clone()})


def assign_in_torch() -> InTorch:
    return InTorch({"copy_": lambda ref, value: ref.copy_(value)})
