# Settings of examples/train_moe.py. Every key is required.
model:
  layers: 2
  hidden: 64
  heads: 2
  context: 64             # bytes per sequence
  experts: 8
  top_k: 2                # routed experts per token
  expert_hidden: 128
  capacity_factor: 1.25   # an expert's rows over an even share; tokens past that skip the expert
  balance_weight: 0.01    # weight of the loss that spreads tokens over the experts

training:
  seed: 0
  steps: 2400
  batch: 16               # sequences per step
  learning_rate: 0.006    # the peak, reached after the warm-up and followed by a cosine decay
  warmup_steps: 40
  report_every: 200
  held_out_fraction: 0.1  # taken from the end of the text
  held_out_batches: 32    # at most this many are scored

sample:
  prompt: "The "
  length: 240             # bytes
  temperature: 0.7

parallel:                 # the run takes data x tensor x expert cards
  data: 1                 # parts of the batch; each part routes its own tokens
  tensor: 1               # parts of the heads and of expert_hidden
  expert: 1               # parts of the routed experts
