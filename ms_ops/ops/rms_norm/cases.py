"""RMSNorm: references, samples, refusals and benchmarks."""

from collections.abc import Iterator
from types import ModuleType

import numpy as np
from mindspore import Tensor, float32, ops

from ...testing.cases import Benchmark, Draw, InTorch, MachineCheck, OperatorCases, Random, Refusal, Sample, uniform
from . import rms_norm, rms_norm_grad


def reference(x: np.ndarray, weight: np.ndarray, epsilon: float = 1e-6) -> np.ndarray:
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / max(x.shape[-1], 1) + epsilon) * weight


def rows(*shape: int, dtype: str | None = None, **settings: object) -> Sample:
    return Sample(x=Random(*shape), weight=Random(shape[-1], dtype=dtype), **settings)


def drawn(draw: Draw, st: ModuleType) -> Sample:
    shape = *draw(st.lists(st.integers(0, 5), max_size=3)), draw(st.integers(0, 70))
    return rows(*shape, dtype=draw(st.sampled_from([None, "float32"])), epsilon=draw(st.sampled_from([1e-6, 3.0])))


OPERATORS = [
    OperatorCases(
        name="rms_norm",
        signature="(x, weight, epsilon=1e-06)",
        reference=reference,
        output_dtypes=("x",),
        differentiable=("x", "weight"),
        typical=rows(4, 2, 6, epsilon=0.5),
        samples=[
            rows(5, epsilon=0),
            rows(3, 37, dtype="float32"),
            rows(2, 1, 2, 1, 1, 2, 1, 3, epsilon=2),
            rows(19, 1, epsilon=0.5),
            rows(37, 64),
            rows(2, 4099, dtype="float32"),
        ],
        empty_samples=[rows(0, 4), rows(3, 0), rows(2, 0, 3)],
        large_samples=[rows(701, 999, dtype="float32")],
        streamed_samples=[rows(2101, 4099)],
        series=[[rows(*shape, epsilon=0.5) for shape in ((2, 3), (5, 2), (0, 4), (1, 19))]],
        drawn=drawn,
        machine_checks=[MachineCheck([rows(4, 64)])],
        refusals=[
            *(Refusal(ValueError, epsilon=epsilon) for epsilon in (-1e-6, float("nan"), float("inf"), 1e-60)),
            *(Refusal(TypeError, epsilon=epsilon) for epsilon in (True, None, "1e-6")),
            Refusal(TypeError, x=Random(4, 2, 6, dtype="int32")),
            Refusal(TypeError, weight=Random(6, dtype="float16")),
            Refusal(TypeError, weight=None),
            Refusal(ValueError, x=Random()),
            *(Refusal(ValueError, weight=Random(*shape)) for shape in ((2, 6), (1,), (5,))),
        ],
        cell="RmsNorm",
        aclnn=None,  # Its inner operator binds aclnnRmsNorm.
        examples=None,
    ),
]


# The benchmark. PyTorch's gradient is given what it would have saved; ours finds that again.

TINY_BENCHMARK = {"rows": 3, "hidden": 5}

EPSILON = 1e-6


def benchmarks(rows: int, hidden: int) -> Iterator[Benchmark]:
    size, variant, shape = f"{rows} rows", f"hidden {hidden}", (rows, hidden)

    def gradient_inputs() -> tuple[np.ndarray, ...]:
        dy, x, weight = uniform(shape, shape, (hidden,))
        return dy, x, weight, ((x * x).mean(1, keepdims=True) + np.float32(EPSILON)) ** -0.5

    def fused(x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x, weight, EPSILON)

    def fused_gradient(dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
        return rms_norm_grad(dy, x, None, weight, EPSILON)

    def composed(x: Tensor, weight: Tensor) -> Tensor:
        return x * ops.rsqrt((x * x).astype(float32).mean(1, keep_dims=True) + EPSILON).astype(x.dtype) * weight

    def gradient(dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
        unit, d_unit = x * rstd, dy * weight
        projection = (d_unit * unit).astype(float32).mean(1, keep_dims=True).astype(x.dtype)
        return (d_unit - unit * projection) * rstd, (dy * unit).astype(float32).sum(0)

    yield Benchmark(
        "rms_norm",
        size,
        lambda: uniform(shape, (hidden,)),
        (2 * rows + 1) * hidden,
        {"ms_ops": {"fused": fused}, "mindspore": {"composed": composed}},
        in_torch,
        variant,
    )
    yield Benchmark(
        "rms_norm_grad",
        size,
        gradient_inputs,
        (3 * rows + 2) * hidden,
        {"ms_ops": {"fused": fused_gradient}, "mindspore": {"composed": gradient}},
        gradient_in_torch,
        variant,
    )


def in_torch() -> InTorch:
    import torch

    def builtin(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.rms_norm(x, weight.shape, weight, EPSILON)

    def composed(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        norms = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        return (x * (norms * norms / x.shape[1] + EPSILON).rsqrt_()).mul_(weight)

    return InTorch({"rms_norm": builtin, "composed": composed}, {"rms_norm": builtin})


def gradient_in_torch() -> InTorch:
    import torch

    def composed(
        dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, rstd: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        unit, d_unit = x * rstd, dy * weight
        projection = (d_unit * unit).mean(1, keepdim=True)
        return d_unit.addcmul_(unit, -projection).mul_(rstd), (dy * unit).sum(0)

    return InTorch({"composed": composed})
