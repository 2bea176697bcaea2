# Settings of `python -m benchmarks`.
dtypes: [float32, float16, bfloat16]
rounds: 10          # timed calls of each contender, taken in turns; the table shows the fastest
slow_seconds: 0.3   # a formulation that has used this much stops early, but not before its second call

# Each family is a module of benchmarks/cases, and each entry holds the arguments of its `cases` function.
sizes:
  rope:
    - {layout: BNSD, batch: 2, heads: 32, sequence: 2048, head_size: 128}
    - {layout: BSND, batch: 2, heads: 32, sequence: 2048, head_size: 128}
  add_n:
    - {count: 8, elements: 4194304}
  moe:
    - {tokens: 4096, hidden: 2048, top_k: 8, experts: 64, ranks: 4}  # the WithEp forms get one rank's rows
  nsa:
    - {sequences: 4, length: 2048, heads: 32, head_size: 128, block: 32, stride: 16}
  l2_normalize:
    - {batch: 32, rows: 256, columns: 4096}
  in_training_reduce:
    - {batch: 8, channels: 256, height: 128, width: 128}
  copies:
    - {elements: 33554432}
