# Settings of `python -m benchmarks`.
dtypes: [float32, float16, bfloat16]
rounds: 21          # timed calls of each contender, taken in turns; the table shows the median
slow_seconds: 0.3   # a formulation that has used this much stops early, but not before its second call
alone_above_mb: 1000  # a case that moves more is timed without rivals or copies, which would need too much memory

# `--sizes` chooses among the scales. Large is ten times usual, and decode is one token (for nsa, one block).
# A run needs about 12 GB of memory.
# Each family is a folder of ms_ops/ops, and each entry holds the arguments of `benchmarks` in its cases.py.
sizes:
  usual:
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
    swiglu:
      - {rows: 65536, width: 64}
      - {rows: 16384, width: 768}
    rms_norm:
      - {rows: 65536, hidden: 64}
      - {rows: 4096, hidden: 2048}
    moe_top_k:
      - {tokens: 65536, experts: 8, top_k: 2, groups: 1}
      - {tokens: 16384, experts: 128, top_k: 8, groups: 1}
      - {tokens: 16384, experts: 256, top_k: 8, groups: 8}
    grouped_matmul:
      - {groups: 32, rows_per_group: 128, in_features: 1024, out_features: 768}
  decode:
    rope:
      - {layout: BNSD, batch: 1, heads: 32, sequence: 1, head_size: 128}
      - {layout: BSND, batch: 1, heads: 32, sequence: 1, head_size: 128}
    add_n:
      - {count: 8, elements: 4096}
    moe:
      - {tokens: 1, hidden: 2048, top_k: 8, experts: 64, ranks: 4}
    nsa:
      - {sequences: 1, length: 32, heads: 32, head_size: 128, block: 32, stride: 16}
    l2_normalize:
      - {batch: 1, rows: 32, columns: 128}
    in_training_reduce:
      - {batch: 1, channels: 256, height: 4, width: 4}
    copies:
      - {elements: 4096}
    swiglu:
      - {rows: 1, width: 64}
      - {rows: 8, width: 768}
    rms_norm:
      - {rows: 1, hidden: 64}
      - {rows: 1, hidden: 2048}
    moe_top_k:
      - {tokens: 1, experts: 8, top_k: 2, groups: 1}
      - {tokens: 1, experts: 128, top_k: 8, groups: 1}
      - {tokens: 1, experts: 256, top_k: 8, groups: 8}
    grouped_matmul:
      - {groups: 4, rows_per_group: 1, in_features: 1024, out_features: 768}
  large:
    rope:
      - {layout: BNSD, batch: 2, heads: 32, sequence: 20480, head_size: 128}
      - {layout: BSND, batch: 2, heads: 32, sequence: 20480, head_size: 128}
    add_n:
      - {count: 8, elements: 41943040}
    moe:
      - {tokens: 40960, hidden: 2048, top_k: 8, experts: 64, ranks: 4}
    nsa:
      - {sequences: 40, length: 2048, heads: 32, head_size: 128, block: 32, stride: 16}
    l2_normalize:
      - {batch: 320, rows: 256, columns: 4096}
    in_training_reduce:
      - {batch: 80, channels: 256, height: 128, width: 128}
    copies:
      - {elements: 335544320}
    swiglu:
      - {rows: 655360, width: 64}
      - {rows: 163840, width: 768}
    rms_norm:
      - {rows: 655360, hidden: 64}
      - {rows: 40960, hidden: 2048}
    moe_top_k:
      - {tokens: 655360, experts: 8, top_k: 2, groups: 1}
      - {tokens: 163840, experts: 128, top_k: 8, groups: 1}
      - {tokens: 163840, experts: 256, top_k: 8, groups: 8}
    grouped_matmul:
      - {groups: 320, rows_per_group: 128, in_features: 1024, out_features: 768}
