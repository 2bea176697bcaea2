"""Tiny float32 jobs in mindformers' format, as changes to the shipped one, and a way to train them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from tests_st.ascend_sim import calls
from tests_st.harness.launching import ROOT, assert_succeeded, simulate

SHIPPED = yaml.safe_load((ROOT / "configs/train_zoo.yaml").read_bytes())
BATCH, STEPS = 4, 8
ADAPTER_TOLERANCE, ONE_CARD_TOLERANCE = 1e-4, 1e-3
ROPE = {"aclnnRotaryPositionEmbedding", "aclnnRotaryPositionEmbeddingGrad"}
MOE = {f"aclnnMoeToken{name}{grad}" for name in ("Permute", "Unpermute") for grad in ("", "Grad")} | {
    "aclnnMoeGatingTopK"
}
_SPLITS = "data_parallel", "model_parallel", "context_parallel", "expert_parallel", "pipeline_stage", "micro_batch_num"

# The balancing loss is not linear in the batch, so a job that has it is other maths on each split.
_QWEN3_MOE = SHIPPED["model"]["model_config"] | {"compute_dtype": "float32", "moe_aux_loss_coeff": 0.0}
_OF_EXPERTS = ("moe_", "num_experts", "route", "norm_topk")
_DENSE = {key: value for key, value in _QWEN3_MOE.items() if not key.startswith(_OF_EXPERTS)}
MODELS = {
    "Qwen3": _DENSE | {"model_type": "qwen3", "architectures": "Qwen3ForCausalLM"},
    "Qwen3-MoE": _QWEN3_MOE,
    # A dense layer, then one with routed and shared experts.
    "DeepSeek-V3": {key: value for key, value in _QWEN3_MOE.items() if key not in ("num_experts", "head_dim")}
    | dict.fromkeys(["kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"], 16)
    | dict.fromkeys(["first_k_dense_replace", "n_shared_experts", "n_group", "topk_group"], 1)
    | {
        "model_type": "deepseek_v3",
        "architectures": "DeepseekV3ForCausalLM",
        "multi_latent_attention": True,
        "mla_qkv_concat": False,
        "qk_layernorm": True,
        "num_key_value_heads": 4,
        "n_routed_experts": 4,
        "moe_shared_expert_intermediate_size": 32,
        "scoring_func": "sigmoid",
        "routed_scaling_factor": 1.5,
        "num_nextn_predict_layers": 1,
        "mtp_loss_scaling_factor": 0.3,
        "position_embedding_type": "yarn",
        "scaling_factor": 4,
        "beta_fast": 32,
        "beta_slow": 1,
        "mscale": 1,
        "mscale_all_dim": 1,
    },
}

RECOMPUTE = {"recompute_config": {"recompute": True}}
# By default only Parameters of over 64 KB are sharded, and these models have none.
SHARDED_OPTIMIZER = {
    "parallel": {"enable_parallel_optimizer": True, "parallel_optimizer_config": {"parallel_optimizer_threshold": 0}}
}


def merged(job, *changes):
    for change in changes:
        for key, new in change.items():
            job = job | {key: merged(job.get(key, {}), new) if isinstance(new, dict) else new}
    return job


def job_of(model, *changes, accumulation=1, **split):
    """However it is split, a step takes the same BATCH sequences."""
    split = dict.fromkeys(_SPLITS, 1) | split
    parts = split["data_parallel"] * split["micro_batch_num"] * accumulation
    job = SHIPPED | {"model": {"model_config": MODELS[model]}, "parallel_config": split}
    runner = {"batch_size": BATCH // parts, "gradient_accumulation_steps": accumulation}
    return merged(job, {"use_parallel": cards_of(job) > 1, "runner_config": runner}, *changes)


def cards_of(job):
    split = job["parallel_config"]
    return split["data_parallel"] * split["model_parallel"] * split["context_parallel"] * split["pipeline_stage"]


@dataclass(frozen=True)
class Run:
    steps: list[int]
    losses: np.ndarray
    norms: np.ndarray  # of the gradients, whose scale Adam hides from the losses
    log: Path
    cards: int

    def arguments(self, function, rank=0):
        return [call.arguments for call in calls.read(self.log, rank) if call.function == function]

    def launched(self):
        """The functions of each rank."""
        return [{call.function for call in calls.read(self.log, rank)} for rank in range(self.cards)]

    def distance(self, other):
        assert self.steps == other.steps
        return np.abs([self.losses - other.losses, self.norms - other.norms]).max()


def train(folder, job, *options, program="tests_st.zoo.programs.train_in_float32"):
    folder.mkdir()
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    command = "-m", program, "--config=job.yaml", f"--steps={STEPS}", *options
    run = simulate(f"--cards={cards_of(job)}", "--rank-memory=1.5", "--log=log", *command, cwd=folder)
    assert_succeeded(run)
    rows = re.findall(r"step (\d+)  loss (\S+)  gradient norm (\S+)", run.stdout)
    assert rows and int(rows[-1][0]) == STEPS, run.stdout
    steps, losses, norms = np.array(rows, float).T
    return Run(steps.astype(int).tolist(), losses, norms, folder / "log", cards_of(job))
