"""The calls of docs/models.md against transformers' own code, at each family's real sizes."""

import importlib

import mindspore as ms
import numpy as np
import pytest
import torch

import ms_ops
from tests_st.features.table import compiled

BATCH, TOKENS, POSITIONS = 2, 7, 40
RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(0, POSITIONS, (3, BATCH, TOKENS))


def from_transformers(family, embedding, config):
    """Its module, and its Module that makes the tables."""
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    return module, getattr(module, embedding)(config(importlib.import_module("transformers")))


def plainly(module, q, k, cos, sin):
    return module.apply_rotary_pos_emb(q, k, cos, sin)


def with_latent_attention(module, q, k, cos, sin):
    """As its attention does."""
    passed, rotated = q.split([128, 64], -1)
    rotated, k = module.apply_rotary_pos_emb_interleave(rotated, k, cos, sin)
    return torch.cat((passed, rotated), -1), k


def qwen2_5_vl_config(transformers):
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    return transformers.Qwen2_5_VLTextConfig(rope_parameters=rope)


# The Module of the tables, its configuration, the rotation, the head sizes of q and k, and our settings.
FAMILIES = {
    "llama": ("LlamaRotaryEmbedding", lambda each: each.LlamaConfig(), plainly, (128, 128), {}),
    "deepseek_v3": (
        "DeepseekV3RotaryEmbedding",
        lambda each: each.DeepseekV3Config(),
        with_latent_attention,
        (192, 64),
        {"mode": "interleave-half", "rotary_start": -64},
    ),
    "qwen2_5_vl": ("Qwen2_5_VLRotaryEmbedding", qwen2_5_vl_config, plainly, (128, 128), {"sections": (16, 24, 24)}),
    "gpt_oss": ("GptOssRotaryEmbedding", lambda each: each.GptOssConfig(), plainly, (64, 64), {"rotary_dim": 64}),
    "qwen3_next": ("Qwen3NextRotaryEmbedding", lambda each: each.Qwen3NextConfig(), plainly, (256, 256), {}),
}


def assert_same_values_and_gradients(ours, theirs, arrays, mode):
    inputs = [torch.tensor(each, requires_grad=True) for each in arrays]
    expected = theirs(*inputs)
    upstream = [torch.tensor(RANDOM.standard_normal(each.shape, np.float32)) for each in expected]
    expected = [*expected, *torch.autograd.grad(expected, inputs, upstream)]
    gradient = ms.ops.GradOperation(get_all=True, sens_param=True)(ours)

    def step(first, second, upstream):
        return ours(first, second) + gradient(first, second, upstream)

    results = compiled(step, mode)(*map(ms.Tensor, arrays), tuple(ms.Tensor(each.numpy()) for each in upstream))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.asnumpy(), wanted.detach().numpy(), rtol=0, atol=1e-5)


def compare(family, mode, /, **changes):
    ms.set_context(mode=ms.PYNATIVE_MODE)
    embedding, config, rotation, head_sizes, settings = FAMILIES[family]
    module, make_tables = from_transformers(family, embedding, config)
    ids, float32 = IDS if "sections" in settings else IDS[0], torch.zeros(())
    cos, sin = (ms.Tensor(each[0].numpy()) for each in make_tables(float32, torch.arange(POSITIONS)[None]))
    cell, position_ids = ms_ops.nn.ApplyRotary("BNSD", **settings | changes), ms.Tensor(ids)

    def ours(q, k):
        return cell(q, k, cos, sin, position_ids)

    def theirs(q, k):
        return rotation(module, q, k, *make_tables(float32, torch.tensor(ids)))

    shapes = [(BATCH, heads, TOKENS, size) for heads, size in zip((4, 1), head_sizes, strict=True)]
    assert_same_values_and_gradients(ours, theirs, [RANDOM.standard_normal(each, np.float32) for each in shapes], mode)


@pytest.mark.parametrize("mode", ["pynative", "jit"])
@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients(family, mode):
    compare(family, mode)


def test_the_norm_of_a_gated_delta_net():
    from transformers.models.qwen3_next.modeling_qwen3_next import l2norm

    def ours(q, k):
        return tuple(ms_ops.l2_normalize(each, -1, 1e-6, "add") / 1000 for each in (q, k))

    small = [RANDOM.standard_normal((3, 128), np.float32) / 10_000 for _ in "qk"]
    assert_same_values_and_gradients(ours, lambda q, k: (l2norm(q) / 1000, l2norm(k) / 1000), small, "pynative")


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("deepseek_v3", {"mode": "interleave"}),
        ("qwen2_5_vl", {"sections": (24, 24, 16)}),
        ("gpt_oss", {"rotary_dim": None}),
    ],
)
def test_control_a_setting_of_another_family(family, changes):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        compare(family, "pynative", **changes)
