"""The switch itself, and each replaced part beside the original."""

import itertools
import sys

import mindformers
import mindspore as ms
import numpy as np
import pytest
from mindformers.core import clip_grad
from mindformers.modules import layers
from mindformers.modules.transformer import moev3
from mindformers.parallel_core.training_graph.base_models.common.embeddings import rope_utils
from mindformers.parallel_core.training_graph.transformer.moe import router
from mindformers.parallel_core.transformer_config import TransformerConfig

from . import shims


@pytest.fixture(autouse=True)
def eager():
    ms.set_context(mode=ms.PYNATIVE_MODE)


def tensor(values):
    return ms.Tensor(values, ms.float32)


def random(*shape):
    return tensor(np.random.default_rng(shape).standard_normal(shape))


def rotary(fused):
    return rope_utils.ApplyRotaryPosEmb(TransformerConfig(num_layers=1, num_attention_heads=1, apply_rope_fusion=fused))


def bindings():
    modules = {name: module for name, module in sys.modules.items() if name.startswith(("mindformers", "mindspore."))}
    return {(name, key): id(value) for name, module in modules.items() for key, value in vars(module).items()}


def test_enable_reports_and_disable_restores(adapter):
    adapter.enable()  # which also imports
    adapter.disable()
    before = bindings()
    report = adapter.enable(add_n=True)
    changed = {place for place, value in bindings().items() if before[place] != value}
    assert all(module.startswith("mindformers") for module, _ in changed)
    assert len({name for _, name in changed}) == len(report) == 6
    assert all(any(name in line for line in report) for _, name in changed)
    assert adapter.enable(add_n=True) == report
    adapter.disable()
    assert bindings() == before


@pytest.mark.parametrize(
    ("flag", "replaced"),
    [
        ("rope", "ApplyRotaryPosEmb"),
        ("llama_rope", "RotaryEmbedding"),
        ("dispatcher", "MoEAlltoAllTokenDispatcher"),
        ("router", "TopKRouter"),
        ("legacy_moe", "ops"),
        ("add_n", "F"),
    ],
)
def test_each_flag_makes_one_replacement(flag, replaced, adapter):
    nothing = dict.fromkeys(["rope", "llama_rope", "dispatcher", "router", "legacy_moe", "add_n"], False)
    assert len(adapter.enable()) == 5 and adapter.enable(**nothing) == ()
    before = bindings()
    assert len(adapter.enable(**nothing | {flag: True})) == 1
    assert {name for (module, name), value in bindings().items() if before[module, name] != value} == {replaced}
    with pytest.raises(TypeError, match=f"{flag} must be a bool, got 'no'"):
        adapter.enable(**{flag: "no"})


def one_hot(ids, count, on, off):
    return ms.ops.one_hot(ids, count, on, off)


def test_the_router_is_replaced_with_the_dispatcher_unless_it_is_named(adapter):
    assert not any("TopKRouter" in line for line in adapter.enable(dispatcher=False))


@pytest.mark.parametrize(
    ("settings", "is_fused"),
    [
        ({}, True),
        ({"norm_topk_prob": False}, True),
        ({"moe_router_topk": 1, "moe_router_pre_softmax": True}, True),
        ({"moe_router_score_function": "sigmoid"}, True),
        ({"moe_router_score_function": "sigmoid", "moe_router_enable_expert_bias": True}, True),
        (
            {"moe_router_score_function": "sigmoid", "moe_router_enable_expert_bias": True, "norm_topk_prob": False},
            True,
        ),
        ({"moe_router_num_groups": 2, "moe_router_group_topk": 1}, False),
    ],
    ids=str,
)
def test_the_router_matches_the_original(settings, is_fused, adapter, launches):
    experts = {"num_moe_experts": 8, "moe_router_topk": 2, "moe_ffn_hidden_size": 2, "moe_grouped_gemm": True}
    usual = {"norm_topk_prob": True, "moe_router_topk_scaling_factor": 1.5, "moe_router_dtype": "float32"}
    layer = {"num_layers": 1, "num_attention_heads": 1, "add_bias_linear": False, "gated_linear_unit": True}
    shims.install()
    config, logits = TransformerConfig(hidden_size=4, **layer | experts | usual | settings), random(2, 5, 8)

    def results():
        cell = router.TopKRouter(config)
        if config.moe_router_enable_expert_bias:
            cell.expert_bias.set_data(random(8))
            cell.onehot_2d = one_hot  # its own has no CPU kernel

        def score(logits):
            probs, ids, scores = cell.routing(logits)
            return (probs * random(*probs.shape)).sum() + (scores * random(8)).sum(), (probs, ids, scores)

        gradient, (outputs,) = ms.grad(score, has_aux=True)(logits)
        return [each.asnumpy() for each in (gradient, *outputs, *cell.get_parameters()) if each is not cell.weight]

    expected = results()
    adapter.enable()
    for actual, wanted in zip(results(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)
    assert launches() == ({"moe_top_k": 1, "moe_top_k_grad": 1} if is_fused else {})


@pytest.mark.parametrize("compiled", [False, True])
def test_yarns_factor_warns_once(compiled, adapter, recwarn):
    adapter.enable()
    sys.modules["ms_ops.adapters.mindformers.rope"]._warn_of_scaled_angles.cache_clear()
    cell, warned = rotary(False), []

    def rotate(x, mscale):
        return cell(x, (x, mscale))

    for mscale in (1.0, 1.25, 1.5):
        (ms.jit(rotate) if compiled else rotate)(tensor([[[[1, 2]]]]), mscale)
        warned.append(sum("YaRN's mscale" in str(each.message) for each in recwarn))
    assert warned == [0, 1, 1]


def test_an_unknown_version_is_refused_untouched(adapter, monkeypatch):
    monkeypatch.setattr(mindformers, "__version__", "2.2.0")
    before = bindings()
    with pytest.raises(ImportError, match=r"mindformers 2\.1\.0 .* found 2\.2\.0"):
        adapter.enable()
    assert bindings() == before


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("interleaved, expected", [(False, [-3, -4, 1, 2]), (True, [-2, 1, -4, 3])])
def test_rotary_interleaved_is_honoured_on_every_path(fused, compiled, interleaved, expected, adapter, launches):
    adapter.enable()
    cell = rotary(fused)

    def quarter_turn(x, angles):
        return cell(x, (angles, 1.0), rotary_interleaved=interleaved)

    run = ms.jit(quarter_turn) if compiled else quarter_turn
    rotated = run(tensor([[[[1, 2, 3, 4]]]]), tensor(np.full((1, 1, 1, 4), np.pi / 2)))
    np.testing.assert_allclose(rotated.asnumpy().ravel(), expected, atol=1e-6)
    assert launches() == {"rope": 1}


@pytest.mark.parametrize("interleaved, latent, width", list(itertools.product([False, True], [False, True], [8, 4])))
def test_every_option_of_rope_matches_the_unfused_cell(interleaved, latent, width, adapter):
    def results(cell):
        x, freqs = random(3, 2, 2, 8), (random(3, 2, 1, width), 1.25)
        output, gradient = ms.vjp(lambda x: cell(x, freqs, interleaved, latent), x)
        return output.asnumpy(), gradient(x)[0].asnumpy()

    unfused = rotary(False)
    unfused.stack = lambda pair: ms.ops.Stack(-1)(pair)  # its own has no CPU kernel
    expected = results(unfused)
    adapter.enable()
    np.testing.assert_allclose(results(rotary(False)), expected, atol=1e-5)


@pytest.mark.parametrize("table", [(3, 8), (2, 1, 3, 8)])
def test_llama_rope_takes_half_precision_and_any_table(table, adapter, launches):
    swap_mask = tensor(layers.FreqsMgr.get_swap_mask(8))
    inputs = random(2, 4, 3, 8).half(), random(2, 2, 3, 8).half(), (random(*table), random(*table) + 1, swap_mask)
    expected = layers.RotaryEmbedding(8, use_rope_slice=True)(*inputs)
    adapter.enable()
    cell = layers.RotaryEmbedding(8)
    adapter.disable()  # a Cell stays as it was built
    for actual, wanted in zip(cell(*inputs), expected, strict=True):
        assert actual.dtype == ms.float16
        np.testing.assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-3)
    assert launches() == {"rope": 2}


def test_an_unknown_attribute_is_refused(adapter):
    adapter.enable()
    with pytest.raises(ValueError, match="got colour='red'"):
        rotary(True).rope.add_prim_attr("colour", "red")


@pytest.mark.parametrize("mode", [ms.PYNATIVE_MODE, ms.GRAPH_MODE])
def test_the_gradient_norm_uses_add_n(mode, adapter, launches):
    ms.set_context(mode=mode)
    adapter.enable(add_n=True)
    clipped, norm = clip_grad.ClipGradNorm(1.0)((tensor([3, 0]), tensor([[4]])))
    np.testing.assert_allclose([norm.asnumpy().item(), clipped[1].asnumpy().item()], [5, 0.8], rtol=1e-5)
    assert launches() == {"add_n": 1}


def test_the_legacy_moe_layer_sorts_with_our_kernels(adapter, launches):
    adapter.enable()
    rows, order = moev3._ffn_resort(tensor([[[1], [2], [3]]]), tensor([[2, 0, 1]]), True)
    assert rows.asnumpy().ravel().tolist() == [2, 3, 1]
    assert moev3._ffn_unresort(rows, order, True).asnumpy().ravel().tolist() == [1, 2, 3]
    assert launches() == {"moe_permute": 1, "moe_combine": 1}
