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
