"""Where the windows of packed sequences lie."""

from __future__ import annotations

from ...core.call import Call


def window_starts(call: Call) -> list[range]:
    """For each sequence, the first row of each of its windows."""
    ends, block, stride = (call.settings[name] for name in ("actual_seq_len", "compress_block_size", "compress_stride"))
    return [range(begin, end - block + 1, stride) for begin, end in zip((0, *ends), ends, strict=False)]
