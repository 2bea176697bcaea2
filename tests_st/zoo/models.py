"""Small float32 models of mindformers, with seeded weights, and one training step's loss and gradients."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mindformers
import mindspore as ms
import numpy as np
from mindformers.models.deepseek3.configuration_deepseek_v3 import DeepseekV3Config
from mindformers.models.deepseek3.modeling_deepseek_v3_train import TrainingDeepseekV3ForCausalLM
from mindformers.models.qwen3.configuration_qwen3 import Qwen3Config
from mindformers.models.qwen3.modeling_qwen3_train import TrainingQwen3ForCausalLM
from mindformers.models.qwen3_moe.configuration_qwen3_moe import Qwen3MoeConfig
from mindformers.models.qwen3_moe.modeling_qwen3_moe_train import TrainingQwen3MoeForCausalLM
from mindspore import Tensor, nn

from . import shims

VOCABULARY, HEADS, KEY_HEADS, EXPERTS, TOP_K = 64, 4, 2, 4, 2


@dataclass(frozen=True)
class Size:
    batch: int = 2
    length: int = 8
    head: int = 8
    layers: int = 1
    feed_forward: int = 16


def _llama(size: Size) -> nn.Cell:
    config = mindformers.LlamaConfig(
        batch_size=size.batch,
        seq_length=size.length,
        vocab_size=VOCABULARY,
        hidden_size=HEADS * size.head,
        intermediate_size=size.feed_forward,
        num_layers=size.layers,
        num_heads=HEADS,
        n_kv_heads=KEY_HEADS,
        compute_dtype="float32",
        param_init_type="float32",
        fused_rms_norm=False,
        use_rope_slice=True,  # its default RoPE does not compile for the CPU
    )
    return mindformers.LlamaForCausalLM(config)


def _settings(size: Size, **changes: Any) -> dict[str, Any]:
    dtypes = ("compute_dtype", "params_dtype", "layernorm_compute_dtype", "softmax_compute_dtype", "rotary_dtype")
    settings = dict(
        dict.fromkeys(dtypes, "float32"),
        vocab_size=VOCABULARY,
        hidden_size=HEADS * size.head,
        intermediate_size=size.feed_forward,
        num_hidden_layers=size.layers,
        num_attention_heads=HEADS,
        num_key_value_heads=KEY_HEADS,
        seq_length=size.length,
        max_position_embeddings=size.length,
        position_embedding_type="rope",
        use_flash_attention=True,
        add_bias_linear=False,
        fused_norm=False,
        hidden_dropout=0.0,
        apply_rope_fusion=False,
    )
    return settings | changes


def _moe_settings(size: Size, **changes: Any) -> dict[str, Any]:
    experts = dict(num_experts_per_tok=TOP_K, moe_intermediate_size=size.feed_forward, moe_grouped_gemm=True)
    return _settings(size, moe_permute_fusion=False, **experts, **changes)


def _qwen3(size: Size) -> nn.Cell:
    return TrainingQwen3ForCausalLM(Qwen3Config(**_settings(size, head_dim=size.head)))


def _qwen3_moe(size: Size) -> nn.Cell:
    settings = _moe_settings(size, head_dim=size.head, num_experts=EXPERTS, routed_scaling_factor=1.0)
    return TrainingQwen3MoeForCausalLM(Qwen3MoeConfig(**settings))


def _deepseek_v3(size: Size) -> nn.Cell:
    widths = ("kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim")
    settings = _moe_settings(
        size,
        **dict.fromkeys(widths, size.head),
        num_key_value_heads=HEADS,
        n_routed_experts=EXPERTS,
        n_group=1,
        topk_group=1,
        first_k_dense_replace=0,
        num_nextn_predict_layers=0,
    )
    return TrainingDeepseekV3ForCausalLM(DeepseekV3Config(**settings))


MODELS: dict[str, Callable[[Size], nn.Cell]] = {
    "Llama": _llama,
    "Qwen3": _qwen3,
    "Qwen3-MoE": _qwen3_moe,
    "DeepSeek-V3": _deepseek_v3,
}


class _Loss(nn.Cell):
    def __init__(self, model: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.model = model

    def construct(self, *inputs: Any) -> Tensor:
        outputs = self.model(*inputs)
        return outputs[0] if isinstance(outputs, tuple) else outputs


def training_step(name: str, size: Size) -> Callable[[], dict[str, np.ndarray]]:
    """Builds a model in graph mode. The step returns "loss" and each parameter's gradient."""
    context = {"mode": ms.GRAPH_MODE, "device_target": "CPU"}
    mindformers.build_context({"run_mode": "train", "use_parallel": False, "parallel": {}, "context": context})
    mindformers.core.context.set_context(use_legacy=name == "Llama")
    shims.install()
    model = MODELS[name](size).set_train(True)
    parameters = model.trainable_params()
    for parameter in parameters:
        values = np.random.default_rng(zlib.crc32(parameter.name.encode())).standard_normal(parameter.shape)
        values = 1 + values / 10 if parameter.ndim == 1 else values / np.sqrt(parameter.shape[-1])
        parameter.set_data(Tensor(values, ms.float32))

    ids = np.random.default_rng(0).integers(1, VOCABULARY, (size.batch, size.length + 1), np.int32)
    shifted = (Tensor(ids[:, :-1].copy()), None, None, None, Tensor(ids[:, 1:].copy()))
    inputs = (Tensor(ids),) if name == "Llama" else shifted
    differentiated = ms.value_and_grad(_Loss(model), None, parameters)

    def step() -> dict[str, np.ndarray]:
        loss, gradients = differentiated(*inputs)
        named = zip(parameters, gradients, strict=True)
        return {"loss": loss.asnumpy()} | {parameter.name: gradient.asnumpy() for parameter, gradient in named}

    return step
