"""SwiGLU: references, samples, refusals and benchmarks."""

from collections.abc import Iterator
from types import ModuleType

import numpy as np
from mindspore import Tensor, ops

from ...testing.cases import Benchmark, Draw, InTorch, MachineCheck, OperatorCases, Random, Refusal, Sample, uniform
from .operators import swiglu, weighted_swiglu_grad


def reference(x: np.ndarray, probs: np.ndarray | None = None) -> np.ndarray:
    gate, up = np.split(x, 2, -1)
    y = gate * np.exp(-np.logaddexp(0, -gate)) * up
    return y if probs is None else y * probs[..., None]


def plain(*shape: int) -> Sample:
    return Sample(x=Random(*shape))


def weighted(*shape: int, dtype: str | None = None) -> Sample:
    return Sample(x=Random(*shape), probs=Random(*shape[:-1], dtype=dtype))


def drawn(draw: Draw, st: ModuleType) -> Sample:
    shape = *draw(st.lists(st.integers(0, 4), max_size=3)), 2 * draw(st.integers(0, 70))
    return draw(st.sampled_from([plain(*shape), weighted(*shape), weighted(*shape, dtype="float32")]))


SATURATED = np.array([[-200, -90, -20, 0, 20, 200, 1, -1, 2, 3, 0.5, 0.01]], np.float32)
OPERATORS = [
    OperatorCases(
        name="swiglu",
        signature="(x, probs=None)",
        reference=reference,
        output_dtypes=("x",),
        differentiable=("x", "probs"),
        typical=weighted(4, 2, 6),
        samples=[
            plain(2),
            weighted(3, 38, dtype="float32"),
            weighted(6),
            plain(2, 1, 2, 1, 1, 2, 1, 4),
            Sample(x=SATURATED),
            weighted(3, 1082, dtype="float32"),
        ],
        empty_samples=[weighted(0, 4), weighted(3, 0), plain(2, 0, 6)],
        large_samples=[weighted(701, 998, dtype="float32")],
        streamed_samples=[weighted(7501, 1540)],
        series=[[weighted(*shape) for shape in ((2, 6), (5, 2), (0, 4), (1, 38))], [plain(2, 1, 4), plain(1, 3, 2)]],
        drawn=drawn,
        machine_checks=[MachineCheck([plain(4, 64), weighted(4, 64)])],
        refusals=[
            Refusal(TypeError, x=Random(4, 2, 6, dtype="int32")),
            Refusal(TypeError, probs=Random(4, 2, dtype="int32")),
            Refusal(ValueError, x=Random(), probs=None),
            Refusal(ValueError, x=Random(4, 2, 5)),
            *(Refusal(ValueError, probs=Random(*shape)) for shape in ((4, 2, 1), (8,), (4, 1))),
        ],
        cell="Swiglu",
        aclnn="aclnnSwiGlu",
        examples=None,
    ),
]


# The benchmark. `width` is that of the result.

TINY_BENCHMARK = {"rows": 3, "width": 5}


def benchmarks(rows: int, width: int) -> Iterator[Benchmark]:
    size, variant, x, y = f"{rows} rows", f"width {width}", (rows, 2 * width), (rows, width)

    def fused(x: Tensor, probs: Tensor) -> Tensor:
        return swiglu(x, probs)

    def fused_gradient(dy: Tensor, x: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
        return weighted_swiglu_grad(dy, x, probs)

    def composed(x: Tensor, probs: Tensor) -> Tensor:
        gate, up = ops.split(x, width, 1)
        return gate * ops.sigmoid(gate) * up * probs.expand_dims(1)

    def gradient(dy: Tensor, x: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = ops.split(x, width, 1)
        opened, d = ops.sigmoid(gate), dy * probs.expand_dims(1)
        silu = gate * opened
        return ops.concat((d * up * (opened + silu - silu * opened), d * silu), 1), (dy * silu * up).sum(1)

    yield Benchmark(
        "swiglu",
        size,
        lambda: uniform(x, (rows,)),
        3 * rows * width + rows,
        {"ms_ops": {"fused": fused}, "mindspore": {"composed": composed}},
        in_torch,
        variant,
    )
    yield Benchmark(
        "swiglu_grad",
        size,
        lambda: uniform(y, x, (rows,)),
        5 * rows * width + 2 * rows,
        {"ms_ops": {"fused": fused_gradient}, "mindspore": {"composed": gradient}},
        gradient_in_torch,
        variant,
    )


def in_torch() -> InTorch:
    import torch

    def composed(x: torch.Tensor, probs: torch.Tensor) -> torch.Tensor:
        gate, up = x.chunk(2, 1)
        return torch.nn.functional.silu(gate).mul_(up).mul_(probs[:, None])

    return InTorch({"composed": composed})


def gradient_in_torch() -> InTorch:
    import torch

    def composed(dy: torch.Tensor, x: torch.Tensor, probs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        gate, up = x.chunk(2, 1)
        d_up, weights = torch.nn.functional.silu(gate).mul_(dy), probs[:, None]
        d_gate = torch.ops.aten.silu_backward((dy * up).mul_(weights), gate)
        d_probs = (d_up * up).sum(1)
        return torch.cat((d_gate, d_up.mul_(weights)), 1), d_probs

    return InTorch({"composed": composed})
