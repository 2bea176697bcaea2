"""Whole jobs under mindformers' Trainer on simulated cards: with the adapter, without it, and on one card.

A split that mindformers ignored would agree too, so each test also finds its features in the call log.
"""

import functools

import numpy as np
import pytest

from tests_st.ascend_sim import calls
from tests_st.zoo.jobs import (
    ADAPTER_TOLERANCE,
    MOE,
    ONE_CARD_TOLERANCE,
    RECOMPUTE,
    ROPE,
    SHARDED_OPTIMIZER,
    SHIPPED,
    STEPS,
    job_of,
    train,
)

ATTENTION, ATTENTION_GRAD = "aclnnFlashAttentionScore", "aclnnFlashAttentionScoreGrad"
MODEL = SHIPPED["model"]["model_config"]
SEQUENCE, HEADS, LAYERS = MODEL["seq_length"], MODEL["num_attention_heads"], MODEL["num_hidden_layers"]


@pytest.fixture(scope="module")
def on_one_card(tmp_path_factory):
    """By model: mindformers as it is, with nothing split."""
    folder = tmp_path_factory.mktemp("one_card")
    return functools.cache(lambda model: train(folder / model, job_of(model), "--without-adapter"))


def compared(folder, job, one_card, replacements):
    """Returns the run with the adapter."""
    theirs, ours = train(folder / "without", job, "--without-adapter"), train(folder / "with", job)
    print(f"{ours.distance(theirs):.0e} from the job without the adapter, {ours.distance(one_card):.0e} from one card")
    assert ours.steps == list(range(1, STEPS + 1))
    assert ours.distance(theirs) <= ADAPTER_TOLERANCE, (ours, theirs)
    assert ours.distance(one_card) <= ONE_CARD_TOLERANCE, (ours, one_card)
    assert ours.losses[-1] < ours.losses[0] - 0.5
    assert all(replacements <= functions for functions in ours.launched())
    assert not any((ROPE | MOE) & functions for functions in theirs.launched())
    assert {call["query"]["dtype"] for call in ours.arguments(ATTENTION)} == {"float32"}
    return ours


def sizes(run, function, argument, axis):
    return {call[argument]["shape"][axis] for call in run.arguments(function)}


def test_qwen3_moe_with_data_expert_and_pipeline_parallelism(tmp_path, on_one_card):
    job = job_of("Qwen3-MoE", **SHIPPED["parallel_config"])
    run = compared(tmp_path, job, on_one_card("Qwen3-MoE"), ROPE | MOE)
    assert all({"HcclSend", "HcclRecv", "HcclAlltoAllV"} <= functions for functions in run.launched())
    assert sizes(run, ATTENTION, "query", 0) == {1}
    assert sizes(run, "aclnnGroupedMatmulV3", "groupList", 0) == {MODEL["num_experts"] // 2}


def test_deepseek_v3_with_tensor_and_sequence_parallelism_accumulation_and_a_sharded_optimizer(tmp_path, on_one_card):
    # Two cards hold each expert. With one, MindSpore loses its gradient: see test_lost_gradient.py.
    split = {"data_parallel": 2, "model_parallel": 2, "expert_parallel": 2, "use_seq_parallel": True}
    job = job_of("DeepSeek-V3", SHARDED_OPTIMIZER, accumulation=2, **split)
    run = compared(tmp_path, job, on_one_card("DeepSeek-V3"), ROPE | MOE)
    assert all("HcclAlltoAllV" in functions for functions in run.launched())
    assert sizes(run, ATTENTION, "query", 1) == {HEADS // 2}
    assert sizes(run, "aclnnRmsNorm", "x", 0) == {SEQUENCE // 2}
    assert len(run.arguments(ATTENTION_GRAD)) == 2 * len(on_one_card("DeepSeek-V3").arguments(ATTENTION_GRAD))
    assert updated_elements(run) * 4 == updated_elements(on_one_card("DeepSeek-V3"))


def updated_elements(run):
    """AdamW takes the root of each element of its state."""
    return sum(np.prod(call["self"]["shape"]) for call in run.arguments("aclnnSqrt") if len(call["self"]["shape"]) > 1)


def test_qwen3_with_context_parallelism_recompute_and_a_resume(tmp_path, on_one_card):
    half = STEPS // 2
    saving = {
        "callbacks": [*SHIPPED["callbacks"], {"type": "CheckpointMonitor"}],
        "checkpoint": {"save_path": "checkpoints", "save_interleaved_steps": half, "no_save_optim": False},
    }
    job = functools.partial(job_of, "Qwen3", RECOMPUTE, SHARDED_OPTIMIZER, context_parallel=2)
    run = compared(tmp_path, job(saving), on_one_card("Qwen3"), ROPE)
    assert sizes(run, "aclnnRotaryPositionEmbedding", "x", 0) == {SEQUENCE // 2}
    assert len(run.arguments(ATTENTION)) == 2 * len(run.arguments(ATTENTION_GRAD)) == 2 * LAYERS * STEPS

    saved = tmp_path / "with" / "checkpoints" / f"iteration_{half:08}"
    resumed = train(tmp_path / "resumed", job({"checkpoint": {"load_path": str(saved), "no_load_optim": False}}))
    assert resumed.steps == run.steps[half:]
    np.testing.assert_array_equal([resumed.losses, resumed.norms], [run.losses[half:], run.norms[half:]])
    assert all(ROPE <= functions for functions in resumed.launched())


def test_control_a_missing_gradient_in_the_adapter_is_noticed(tmp_path, on_one_card):
    wrong = train(tmp_path / "wrong", job_of("Qwen3-MoE"), program="tests_st.zoo.programs.train_with_a_fault")
    errors = np.abs(wrong.losses - on_one_card("Qwen3-MoE").losses)
    print(f"{errors.max():.0e} from the right losses")
    assert errors[0] <= ADAPTER_TOLERANCE and errors.max() > ONE_CARD_TOLERANCE


def test_the_shipped_model_in_bfloat16_makes_fewer_launches_than_with_all_of_mindformers_fusions(tmp_path):
    # Its other fusion flags do nothing for a model whose layers all have experts.
    fused = {"model": {"model_config": {"apply_rope_fusion": True, "moe_permute_fusion": True}}}
    job = job_of("Qwen3-MoE", {"model": SHIPPED["model"]}, fused, data_parallel=2, expert_parallel=2)
    theirs = train(tmp_path / "without", job, "--without-adapter", program="examples.train_zoo")
    ours = train(tmp_path / "with", job, program="examples.train_zoo")
    with_adapter, without = (len(calls.read(run.log)) / STEPS for run in (ours, theirs))
    print(f"{with_adapter:.0f} launches a step, against {without:.0f}")
    assert with_adapter <= 0.95 * without
    assert {call["tokens"]["dtype"] for call in ours.arguments("aclnnMoeTokenPermute")} == {"bfloat16"}
    np.testing.assert_allclose(ours.losses, theirs.losses, rtol=0, atol=0.03)


def test_recompute_keeps_the_routers_logits(tmp_path, on_one_card):
    run, plain = train(tmp_path / "recomputed", job_of("Qwen3-MoE", RECOMPUTE)), on_one_card("Qwen3-MoE")
    assert run.distance(plain) <= ADAPTER_TOLERANCE
    assert len(run.arguments(ATTENTION)) == 2 * len(plain.arguments(ATTENTION))
    assert len(run.arguments("aclnnMatmul")) == len(plain.arguments("aclnnMatmul")) > 0  # The other layers use aclnnMm.
