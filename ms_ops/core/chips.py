"""What CANN's kernels accept on each chip. These limits come from CANN's documents and source, not from a card."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class RopeLayouts:
    """The broadcasts of cos that the RoPE kernels take. B is batch, N heads and S sequence."""

    # For each order of x's axes, the table that varies along S alone. Every mode takes these.
    shared: tuple[tuple[str, str], ...] = (("BNS", "11S"), ("BSN", "1S1"), ("SBN", "S11"))
    # Mode 0 also takes a table per batch, and a table of x's own shape.
    per_batch: tuple[tuple[str, str], ...] = (("BNS", "B1S"), ("BSN", "BS1"), ("SBN", "SB1"))
    max_batch_or_heads: int = 999
    max_batch_times_heads_interleaved: int = 999
    max_batch_times_heads_with_table_grads: int = 1024
    # Mode 0 forward with BNS and 11S: rows per position if half a row is aligned, or else the shortest head.
    alignment_bytes: int = 32
    max_rows_per_position_aligned: int = 8
    min_head_unaligned: int = 80
    # Mode 0 backward with a head of such a multiple skips the rows that share a table row by a 16-bit count of blocks.
    narrow_stride_head_multiple: int = 64
    max_narrow_stride_bytes: int = 65_535 * 32


@dataclass(frozen=True)
class NsaLimits:
    dtypes: tuple[str, ...] = ("float16", "bfloat16")
    multiple: int = 16  # of the block, the stride and the head size
    max_block: int = 128
    max_heads: int = 128
    max_head: int = 256
    # Backward sums a block's rows and heads with one 8-bit repeat count, unless heads this long make it take fewer.
    max_backward_repeats: int = 255
    min_head_with_few_repeats: int = 64
    max_backward_elements: int = 2**32  # its offsets have 32 bits


@dataclass(frozen=True)
class Chip:
    name: str
    rope_modes: tuple[int, ...] = (0, 1)
    rope_max_head: int = 895
    rope_layouts: RopeLayouts | None = RopeLayouts()  # None: any broadcast
    max_topk: float = 512  # permute, unpermute and unpermute's gradient
    max_topk_elsewhere: int = 512  # permute's gradient and the WithEp operators
    max_sorted_slots: int = 16_777_214
    nsa: NsaLimits = NsaLimits()
    lacks: tuple[str, ...] = ()  # aclnn functions that may be in the library and yet not run on this chip


_WITH_EP = tuple(f"aclnnMoeToken{name}WithEp{grad}" for name in ("Permute", "Unpermute") for grad in ("", "Grad"))
_NSA = ("aclnnNsaCompress", "aclnnNsaCompressGrad")
_A2 = Chip("910B")

# By the name that MindSpore gives the chip.
CHIPS = {
    "ascend910b": _A2,
    "ascend910_93": replace(_A2, name="910_93", lacks=_NSA),
    # Only recent releases run AddN and the WithEp operators here, and the library does not say which it is.
    "ascend950": Chip("950", (0, 1, 2, 3), 1024, None, max_topk=math.inf, lacks=("aclnnAddN", *_WITH_EP, *_NSA)),
}
