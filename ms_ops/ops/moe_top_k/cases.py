"""The router: references, samples, refusals and benchmarks."""

from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Literal, cast

import numpy as np
from mindspore import Tensor, float32, ops

from ...testing.cases import Benchmark, Draw, InTorch, MachineCheck, OperatorCases, Random, Refusal, Sample
from .operators import moe_top_k, moe_top_k_grad


def reference(
    logits: np.ndarray,
    k: int,
    *,
    score: str = "softmax",
    bias: np.ndarray | None = None,
    groups: int = 1,
    top_groups: int = 1,
    normalize: bool = True,
    scale: float = 1.0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rivals = np.logaddexp.reduce(logits, 1, keepdims=True) if score == "softmax" else np.logaddexp(0, logits)
    scores = np.exp(logits - rivals)
    values, size = scores if bias is None else scores + bias, logits.shape[1] // groups
    worth = np.sort(values.reshape(len(logits), groups, size))[..., -2:].sum(2)
    is_out = np.argsort(np.argsort(-worth, kind="stable")) >= top_groups
    ids = np.lexsort((-values, is_out.repeat(size, 1)))[:, :k]
    probs = np.take_along_axis(scores, ids, 1)
    return scale * (probs / probs.sum(1, keepdims=True) if normalize else probs), ids, scores


def routed(tokens: int, experts: int, k: int, biased: bool | str = False, **settings: object) -> Sample:
    """`biased` may be the dtype of the bias."""
    bias = {"bias": Random(experts, dtype=biased if isinstance(biased, str) else None)} if biased else {}
    return Sample(logits=Random(tokens, experts), **bias, k=k, **settings)


def drawn(draw: Draw, st: ModuleType) -> Sample:
    groups, size = draw(st.integers(1, 5)), draw(st.integers(2, 9))
    top_groups = draw(st.integers(1, groups))
    return routed(
        draw(st.integers(0, 19)),
        groups * size,
        draw(st.integers(1, top_groups * size)),
        draw(st.sampled_from([False, True, "float32"])),
        score=draw(st.sampled_from(["softmax", "sigmoid"])),
        groups=groups,
        top_groups=top_groups,
        normalize=draw(st.booleans()),
        scale=draw(st.sampled_from([1.0, 2.5])),
    )


def deepseek(tokens: int, experts: int = 256) -> Sample:
    return routed(tokens, experts, 8, "float32", score="sigmoid", groups=8, top_groups=4, scale=2.5)


# Too many elements for finite differences, which a tie would break.
TIES = np.random.default_rng(0).integers(-1, 2, (21, 24)).astype(np.float32)
OPERATORS = [
    OperatorCases(
        name="moe_top_k",
        signature="(logits, k, *, score='softmax', bias=None, groups=1, top_groups=1, normalize=True, scale=1.0)",
        reference=reference,
        output_dtypes=("float32", "int32", "float32"),
        differentiable=("logits",),
        typical=routed(4, 6, 2, True, score="sigmoid", groups=3, top_groups=2, scale=2.5),
        samples=[
            routed(5, 4, 2),
            routed(3, 9, 3, "float32", normalize=False, scale=0.5),
            routed(2, 6, 3, score="sigmoid", normalize=False, groups=2, top_groups=1),
            routed(3, 4, 4, True, groups=4, top_groups=4, scale=-2),
            routed(2, 1, 1, score="sigmoid"),
            Sample(logits=TIES, k=5, groups=4, top_groups=2),
            deepseek(19),
        ],
        empty_samples=[routed(0, 4, 2), deepseek(0, 16)],
        large_samples=[deepseek(1001), routed(9001, 13, 4)],
        series=[[routed(*shape, 2, True, groups=2) for shape in ((2, 4), (5, 6), (0, 4), (1, 18))]],
        drawn=drawn,
        machine_checks=[MachineCheck([routed(4, 32, 4), deepseek(4, 64)])],
        refusals=[
            *(Refusal(ValueError, k=k) for k in (0, -1)),
            *(Refusal(TypeError, k=k) for k in (True, 2.0, None)),
            Refusal(ValueError, score="tanh"),
            Refusal(TypeError, score=1),
            Refusal(ValueError, groups=0),
            Refusal(ValueError, top_groups=0),
            # Only a call can refuse these, so they name its tensor.
            *(
                Refusal(ValueError, **change, logits=Random(4, 6))
                for change in ({"k": 5}, {"groups": 4}, {"groups": 6}, {"top_groups": 4})
            ),
            Refusal(TypeError, normalize=1),
            *(Refusal(ValueError, scale=scale) for scale in (float("nan"), float("inf"), 1e-60)),
            Refusal(TypeError, logits=Random(4, 6, dtype="int32")),
            Refusal(ValueError, logits=Random(2, 2, 6)),
            *(Refusal(ValueError, bias=Random(*shape)) for shape in ((4, 6), (5,))),
        ],
        cell="MoeTopK",
        aclnn="aclnnMoeGatingTopK",
        examples=None,
    ),
]


# The benchmark. With one group it routes as Qwen3-MoE does, and with more as DeepSeek-V3 does.

TINY_BENCHMARK = {"tokens": 3, "experts": 8, "top_k": 2, "groups": 2}


def _untied(tokens: int, experts: int, groups: int) -> np.ndarray:
    """Logits that are exact in bfloat16, and tie neither alone nor in groups: contenders break ties differently."""
    rng, pool = np.random.default_rng(0), (np.arange(experts) - experts // 2) / 2.0 ** (experts.bit_length() - 3)
    logits = rng.permuted(np.tile(pool, (2 * tokens + 8, 1)), axis=1)
    worth = np.sort(np.sort(1 / (1 + np.exp(-logits.reshape(len(logits), groups, -1))))[..., -2:].sum(2))
    return logits[np.diff(worth).min(1, initial=1) > 1e-6][:tokens].astype(np.float32)


def benchmarks(tokens: int, experts: int, top_k: int, groups: int) -> Iterator[Benchmark]:
    score: Literal["softmax", "sigmoid"] = "softmax" if groups == 1 else "sigmoid"
    top_groups = -(-groups // 2)
    size, variant = f"{tokens} tokens", f"{score} {top_k} of {experts}"

    def fused(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return moe_top_k(logits, top_k, score=score, groups=groups, top_groups=top_groups)

    def composed(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        wide = logits.astype(float32)
        values = scores = ops.softmax(wide, 1) if groups == 1 else ops.sigmoid(wide)
        if groups > 1:
            runs = scores.reshape((tokens, groups, -1))
            worth = ops.topk(runs, 2)[0].sum(2)
            is_in = worth >= ops.topk(worth, top_groups)[0][:, top_groups - 1 :]
            values = (runs * is_in.astype(float32).expand_dims(2)).reshape(scores.shape)
        probs, ids = ops.topk(values, top_k)
        return probs / probs.sum(1, keepdims=True), ids, scores

    yield Benchmark(
        "moe_top_k",
        size,
        lambda: (_untied(tokens, experts, groups),),
        tokens * experts,
        {"ms_ops": {"fused": fused}, "mindspore": {"composed": composed}},
        partial(in_torch, top_k, groups, top_groups),
        variant,
        indices_moved=tokens * (experts + 2 * top_k),  # The results have four bytes in every dtype.
    )

    # The gradients of probs and scores are always float32, which a benchmark's inputs are not. So this times forward
    # and backward together, with each result as its own gradient.
    def fused_both_ways(logits: Tensor) -> Tensor:
        probs, ids, scores = fused(logits)
        return moe_top_k_grad(probs, scores, logits, probs, ids, scores, score, True, 1.0)

    def composed_both_ways(logits: Tensor) -> Tensor:
        probs, ids, scores = composed(logits)
        total = ops.gather_elements(scores, 1, ids).sum(1, keepdims=True)
        d_picked = (probs - (probs * probs).sum(1, keepdims=True)) / total
        d_logs = ops.tensor_scatter_elements(scores, ids, d_picked, 1, "add") * scores
        return (d_logs - scores * (d_logs.sum(1, keepdims=True) if groups == 1 else d_logs)).astype(logits.dtype)

    yield Benchmark(
        "moe_top_k_and_grad",
        size,
        lambda: (_untied(tokens, experts, groups),),
        2 * tokens * experts,
        {"ms_ops": {"fused": fused_both_ways}, "mindspore": {"composed": composed_both_ways}},
        partial(both_ways_in_torch, top_k, groups, top_groups),
        variant,
        indices_moved=2 * tokens * (experts + 2 * top_k),
    )


def in_torch(top_k: int, groups: int, top_groups: int) -> InTorch:
    import torch

    def composed(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        values = scores = logits.softmax(1, dtype=torch.float32) if groups == 1 else logits.float().sigmoid()
        if groups > 1:
            runs = scores.view(len(scores), groups, -1)
            worth = runs.topk(2)[0].sum(2)
            is_in = torch.zeros_like(worth).scatter_(1, worth.topk(top_groups, sorted=False)[1], 1)
            values = (runs * is_in[..., None]).view_as(scores)
        probs, ids = values.topk(top_k)
        return probs / probs.sum(1, keepdim=True), ids, scores

    return InTorch({"composed": composed})


def both_ways_in_torch(top_k: int, groups: int, top_groups: int) -> InTorch:
    import torch

    forward = in_torch(top_k, groups, top_groups).eager["composed"]

    def composed(logits: torch.Tensor) -> torch.Tensor:
        probs, ids, scores = cast("tuple[torch.Tensor, ...]", forward(logits))
        d_picked = (probs - (probs * probs).sum(1, keepdim=True)) / scores.gather(1, ids).sum(1, keepdim=True)
        d_scores = scores.scatter_add(1, ids, d_picked)
        if groups == 1:
            return torch.ops.aten._softmax_backward_data(d_scores, scores, 1, torch.float32).to(logits.dtype)
        return torch.ops.aten.sigmoid_backward(d_scores, scores).to(logits.dtype)

    return InTorch({"composed": composed})
