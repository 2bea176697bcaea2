# Settings of examples/train_moe.py for 8 cards, small enough for simulated ones. train_moe.yaml explains each key.
model:
  layers: 1
  hidden: 32
  heads: 4
  context: 16
  experts: 4
  top_k: 2
  expert_hidden: 48
  capacity_factor: 1.25
  balance_weight: 0.01

training:
  seed: 0
  steps: 20
  batch: 12
  learning_rate: 0.004
  warmup_steps: 2
  report_every: 200
  held_out_fraction: 0.1
  held_out_batches: 2

sample:
  prompt: "The "
  length: 8
  temperature: 0.7

parallel:
  data: 2
  tensor: 2
  expert: 2
