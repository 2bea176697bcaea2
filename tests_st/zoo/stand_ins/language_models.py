"""What training a language model calls. Whole jobs are compiled, so much of it runs in a graph too."""

import functools

import mindspore as ms
import numpy as np
import torch
from mindspore import mint, ops
from mindspore.ops import auto_generate as generated
from torch.nn import functional as F

import ms_ops

from .comparing import call, case, check, ints, normal, to_numpy, uniform

# Attention: four query heads share two key heads.
SCALE, HEADS = 0.3, 4
TRIANGLE = ms.Tensor(np.triu(np.ones((2048, 2048), np.uint8), 1))
Q, K, V = normal(2, HEADS, 8, 16), normal(2, 2, 16, 16), normal(2, 2, 16, 16)
EVERYTHING = torch.ones(8, 16, dtype=torch.bool)
SCATTERED = (normal(2, 1, 8, 16) > 0.5) & (np.arange(16) != np.arange(8)[:, None])
LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.permute(0, 2, 1, 3),
    "BSH": lambda x: x.permute(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1),
    "SBH": lambda x: x.permute(2, 0, 1, 3).reshape(x.shape[2], x.shape[0], -1),
}


def attention(q, k, v, visible):
    return F.scaled_dot_product_attention(q, k, v, visible, scale=SCALE, enable_gqa=True)


def attention_case(layout, mask, visible, v=V, graph=False, dtype=ms.float32, **options):
    flash, arrange = generated.FlashAttentionScore(HEADS, 1.0, SCALE, input_layout=layout, **options), LAYOUTS[layout]

    def ours(q, k, v):
        return flash(q, k, v, None, None, None, mask)[3]

    def reference(*arranged):
        originals = []
        for each, original in zip(arranged, (Q, K, v), strict=True):
            places = arrange(torch.arange(original.size).reshape(original.shape)).ravel().argsort()
            originals.append(each.ravel()[places].reshape(original.shape))
        return arrange(attention(*originals, visible))

    inputs = [arrange(torch.tensor(each)).contiguous().numpy() for each in (Q, K, v)]
    case(f"attention {layout} {options}", ours, reference, *inputs, graph=graph, dtype=dtype)


MASK, SEEN = ms.Tensor(SCATTERED), torch.tensor(~SCATTERED)
attention_case("BNSD", None, EVERYTHING, dtype=ms.float16)
attention_case("BSH", MASK, SEEN, graph=True, dtype=ms.bfloat16)
attention_case("BSH", MASK, SEEN & EVERYTHING.tril(2).triu(-3), pre_tokens=3, next_tokens=2)
attention_case("SBH", MASK, SEEN, sparse_mode=1, next_tokens=0)
attention_case("BSND", TRIANGLE, EVERYTHING.tril(), sparse_mode=2)
attention_case("BNSD", TRIANGLE, EVERYTHING.tril(8), v=normal(2, 2, 16, 8), sparse_mode=3)
attention_case("BNSD", TRIANGLE, EVERYTHING.tril(9).triu(5), sparse_mode=4, pre_tokens=3, next_tokens=1)

ROW_ENDS, KEY_ENDS = (3, 4, 9), (5, 6, 12)
PACKED = normal(9, HEADS, 16), normal(12, 2, 16), normal(12, 2, 16)
packed_flash = generated.FlashAttentionScore(HEADS, 1.0, SCALE, input_layout="TND", sparse_mode=3)


def packed(q, k, v):
    return packed_flash(q, k, v, None, None, None, TRIANGLE, None, ROW_ENDS, KEY_ENDS)[3]


def packed_reference(*inputs):
    visible = torch.block_diag(*(torch.ones(m, n).tril(n - m) for m, n in ((3, 5), (1, 1), (5, 6)))).bool()
    return attention(*(each.transpose(0, 1) for each in inputs), visible).transpose(0, 1)


def second_version(layout, **options):
    return lambda *inputs: ops.speed_fusion_attention(
        *inputs, HEADS, layout, atten_mask=TRIANGLE, scale=SCALE, sparse_mode=3, **options
    )[0]


case("packed attention", packed, packed_reference, *PACKED, graph=True)
case(
    "packed attention V2",
    second_version("TND", actual_seq_qlen=ROW_ENDS, actual_seq_kvlen=KEY_ENDS),
    packed_reference,
    *PACKED,
)
case("attention V2", second_version("BNSD"), lambda *inputs: attention(*inputs, EVERYTHING.tril(8)), Q, K, V)


def scores(q, k):
    return q @ k.repeat_interleave(2, 1).mT * SCALE


def statistics(q, k, v):
    largest = scores(q, k).amax(-1, True)
    return [each.expand(-1, -1, -1, 8) for each in (largest, (scores(q, k) - largest).exp().sum(-1, True))]


KEPT = normal(2, HEADS, 8, 16) > -0.5
BITS = ms.Tensor((KEPT.reshape(2, HEADS, 8, 2, 8) << np.arange(8)).sum(-1).astype(np.uint8))
plain, dropping = (generated.FlashAttentionScore(HEADS, keep, SCALE, input_layout="BNSD") for keep in (1.0, 0.75))
case("attention's statistics", lambda *inputs: plain(*inputs)[:2], statistics, Q, K, V, grad=False)
case(
    "attention with dropout",
    lambda *inputs: dropping(*inputs, None, BITS)[3],
    lambda q, k, v: (scores(q, k).softmax(-1) * torch.tensor(KEPT) / 0.75) @ v.repeat_interleave(2, 1),
    *(Q, K, V),
)

# Grouped matmul: the second expert has no tokens.
TOKENS, EXPERTS, COUNTS, ENDS = normal(7, 4), normal(3, 4, 5), [3, 0, 4], ms.Tensor([3, 3, 7])
grouped_v3 = generated.GroupedMatmul(split_item=3, group_type=0)
SIZES = ms.Tensor(COUNTS)


def by_experts(x, weight, bias=(0, 0, 0)):
    return torch.cat([rows @ matrix + row for rows, matrix, row in zip(x.split(COUNTS), weight, bias, strict=True)])


def version_3(x, weight):
    return grouped_v3([x], [weight], None, None, None, None, None, ENDS)[0]


def version_4(x, weight, bias):
    return generated.grouped_matmul_v4(
        [x], [weight], [bias], group_list=SIZES, split_item=3, group_type=0, group_list_type=1
    )[0]


case("grouped matmul V3", version_3, by_experts, TOKENS, EXPERTS, graph=True)
case("grouped matmul V3", version_3, by_experts, TOKENS, EXPERTS, dtype=ms.bfloat16)
case("grouped matmul V4", version_4, by_experts, TOKENS, EXPERTS, normal(3, 5), grad=False, graph=True)
case(
    "grouped matmul V2",
    lambda x, weight: generated.grouped_matmul_v2([x], [weight], group_list=[3, 3, 7], split_item=3, group_type=0),
    *(by_experts, TOKENS, EXPERTS),
    grad=False,
)
case(
    "grouped matmul of lists",
    lambda a, b, c, d: generated.GroupedMatmul(split_item=0, group_type=-1)([a, b], [c, d]),
    lambda a, b, c, d: (a @ c, b @ d),
    *(normal(2, 3), normal(4, 5), normal(3, 6), normal(5, 2)),
    grad=False,
)

# Layers
X, RESIDUAL, GAMMA, BETA = normal(2, 3, 8), normal(2, 3, 8), normal(8), normal(8)
add_rms_norm_op, add_layer_norm_op, tanh_gelu = generated.AddRmsNorm(), generated.AddLayerNormV2(), ops.GeLU()


def rms_norm(x, gamma):
    return ops.rms_norm(x, gamma, 0.01)[0]


def add_rms_norm(x, residual, gamma):
    y, _, total = add_rms_norm_op(x, residual, gamma, 0.01)
    return y, total


def add_layer_norm(x, residual, gamma, beta):
    y, _, _, total = add_layer_norm_op(x, residual, gamma, beta, 0.01, True)
    return y, total


def swiglu(x):
    return ops.swiglu(x, -1)


def embedding(indices, table):
    return mint.nn.functional.embedding(indices, table)


for dtype in (ms.float32, ms.bfloat16):
    options = {"dtype": dtype, "graph": dtype == ms.float32}
    case("RMSNorm", rms_norm, lambda x, gamma: F.rms_norm(x, [8], gamma, 0.01), X, GAMMA, **options)
    case("SwiGLU", swiglu, lambda x: F.silu(x[..., :4]) * x[..., 4:], X, **options)
    case("embedding", embedding, F.embedding, ints([1, 4, 1], [0, 1, 4]), normal(6, 8), **options)
    call("F.layer_norm", X, (8,), GAMMA, BETA, 0.01, dtype=dtype)
call("F.layer_norm", X, (3, 8))
# MindSpore's own backward rule drops the gradient that arrives at the sum, so the reference does too.
case(
    "sum and RMSNorm",
    add_rms_norm,
    lambda x, r, g: (F.rms_norm(x + r, [8], g, 0.01), (x + r).detach()),
    X,
    RESIDUAL,
    GAMMA,
)
case(
    "sum and LayerNorm",
    add_layer_norm,
    lambda x, r, g, b: (F.layer_norm(x + r, [8], g, b, 0.01), x + r),
    X,
    RESIDUAL,
    GAMMA,
    BETA,
)
call("F.gelu", 2 * X)
call("F.gelu", 2 * X, approximate="tanh")
case("GeLU", tanh_gelu, functools.partial(F.gelu, approximate="tanh"), 2 * X)
call("F.embedding", ints(1, 4, 1, 0, 2), normal(6, 8), padding_idx=4, scale_grad_by_freq=True)
call("F.embedding", ints(1, 4, 1, 0, 2), normal(6, 8), max_norm=2.7, grad=False)

# Losses
LOGITS, TARGETS, WEIGHTS = 3 * normal(5, 7), ints(3, -100, 0, 6, 3), uniform(0.5, 2, 7)
for reduction in ("none", "mean", "sum"):
    call("F.nll_loss", LOGITS, TARGETS, WEIGHTS, reduction=reduction, grad=[0])
    call(
        "F.nll_loss",
        normal(2, 7, 1, 2),
        ints([[1, 2]], [[6, 1]]),
        WEIGHTS,
        ignore_index=2,
        reduction=reduction,
        grad=[0],
    )
    case(
        "fused cross-entropy",
        lambda *inputs, how=reduction: generated.CrossEntropyLoss()(*inputs, how, -100)[0].squeeze(),
        functools.partial(F.cross_entropy, reduction=reduction),
        *(LOGITS, TARGETS, WEIGHTS),
        grad=[0],
    )
call("F.cross_entropy", LOGITS, TARGETS)
case(
    "fused cross-entropy with smoothing",  # MindSpore refuses its gradient
    lambda *inputs: generated.CrossEntropyLoss()(*inputs, "mean", -100, 0.1)[0].squeeze(),
    functools.partial(F.cross_entropy, label_smoothing=0.1),
    *(LOGITS, TARGETS, WEIGHTS),
    grad=False,
)


# The router, which only ms_ops binds
def route(score, logits):
    scores = logits.softmax(1) if score == "softmax" else logits.sigmoid()
    probs, ids = scores.topk(3)
    return 2.5 * probs / probs.sum(1, keepdim=True), ids, scores


for score in ("softmax", "sigmoid"):
    ours = functools.partial(ms_ops.moe_top_k, k=3, score=score, scale=2.5)
    case(f"{score} router", ours, functools.partial(route, score), normal(5, 8))


# Special rotations, which only ms_ops binds
def turned_pairs(x, cos, sin, join):
    even, odd = x[..., ::2], x[..., 1::2]
    return join(even, odd) * cos + join(-odd, even) * sin


def last_four_turned(x, cos, sin):
    part = turned_pairs(x[..., -4:], cos[:, None], sin[:, None], lambda *pair: torch.stack(pair, -1).flatten(-2))
    return torch.cat((x[..., :-4], part), -1)


case(
    "interleave-half",
    functools.partial(ms_ops.rotary_position_embedding, mode="interleave-half"),
    functools.partial(turned_pairs, join=lambda *pair: torch.cat(pair, -1)),
    *(normal(3, 2, 64), normal(3, 1, 64), normal(3, 1, 64)),
    grad=False,
    dtype=ms.float16,
)
case(
    "partial interleave",
    lambda x, cos, sin: ms_ops.nn.ApplyRotary("TND", "interleave", None, -4)(x, None, cos.float(), sin.float())[0],
    last_four_turned,
    *(normal(3, 2, 10), normal(3, 4), normal(3, 4)),
    dtype=ms.float16,
)


# The update
def adamw(**options):
    start = normal(3, 4)
    ours, theirs = ms.Parameter(start.copy(), "weight"), torch.nn.Parameter(torch.tensor(start).double())
    options = {"lr": 0.1, "betas": (0.8, 0.6), "eps": 1e-3, "weight_decay": 0.2, **options}
    optimizer, reference = mint.optim.AdamW([ours], **options), torch.optim.AdamW([theirs], **options)
    for size in (3, 1, 0.1):  # the gradients shrink, so that amsgrad matters
        gradient = size * normal(3, 4)
        optimizer((ms.Tensor(gradient),))
        theirs.grad = torch.tensor(gradient).double()
        reference.step()
    np.testing.assert_allclose(to_numpy(ours), to_numpy(theirs), atol=1e-5)


check(adamw)
check(functools.partial(adamw, amsgrad=True, maximize=True), "adamw")
for first in (1, np.inf, np.nan):
    case(
        "overflow",
        lambda *inputs: ops.operations.nn_ops.AllFinite()(inputs),
        lambda *inputs: ~torch.cat(inputs).isfinite().all(),
        *(np.array([0, first], np.float32), normal(3)),
        grad=False,
    )
