# A tiny Qwen3-MoE job in mindformers' own format, for 4 cards: 2 pipeline stages of 2 expert-parallel cards.
# examples/train_zoo.py adds the output folder and the tokens.
seed: 7
run_mode: train
use_legacy: False
use_parallel: True
load_ckpt_format: safetensors
context:
  mode: 0
  device_target: Ascend
  max_device_memory: 2GB
  jit_config: {jit_level: O0}

parallel: {parallel_mode: 1, full_batch: False, enable_alltoall: True}
parallel_config:
  data_parallel: 2
  model_parallel: 1
  expert_parallel: 2
  pipeline_stage: 2
  micro_batch_num: 2

trainer: {type: CausalLanguageModelingTrainer, model_name: tiny_qwen3_moe}
runner_config:
  epochs: 1
  batch_size: 1 # for each card and micro-batch
  sink_mode: True
  sink_size: 1
runner_wrapper: {type: MFTrainOneStepCell, scale_sense: 1.0, use_clip_grad: True}
optimizer: {type: AdamW, betas: [0.9, 0.95], eps: 1.e-8, weight_decay: 0.01}
lr_schedule: {type: ConstantWarmUpLR, learning_rate: 3.e-3, warmup_steps: 0, total_steps: -1}
callbacks:
  - type: MFLossMonitor

train_dataset:
  data_loader: {type: MindDataset, shuffle: False}
  input_columns: &columns [input_ids, labels, loss_mask, position_ids]
  construct_args_key: *columns
  num_parallel_workers: 1
  python_multiprocessing: False
  drop_remainder: True
  numa_enable: False
  prefetch_size: 1

model:
  model_config:
    model_type: qwen3_moe
    architectures: Qwen3MoeForCausalLM
    vocab_size: 128
    seq_length: 32
    max_position_embeddings: 32
    num_hidden_layers: 2
    hidden_size: 64
    intermediate_size: 128
    hidden_act: silu
    add_bias_linear: False
    input_sliced_sig: True
    hidden_dropout: 0.0

    num_attention_heads: 4
    num_key_value_heads: 2
    head_dim: 16
    use_flash_attention: True
    attention_dropout: 0.0
    position_embedding_type: rope

    num_experts: 4
    num_experts_per_tok: 2
    moe_intermediate_size: 32
    moe_grouped_gemm: True
    gated_linear_unit: True
    routed_scaling_factor: 1.0
    norm_topk_prob: True
    moe_aux_loss_coeff: 0.001
    moe_router_load_balancing_type: gbs_aux_loss

    params_dtype: float32
    compute_dtype: bfloat16
    layernorm_compute_dtype: float32
    softmax_compute_dtype: float32
    router_dense_type: float32
    rotary_dtype: float32
