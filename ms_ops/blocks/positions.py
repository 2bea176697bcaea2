"""`packed_positions`: the position of each token within its packed sequence."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ..library import indivisible, integer, integers, is_compiling, parsed, positive

_LABEL = "packed_positions"


def _offsets(value: object) -> np.ndarray:
    expected = "a sequence of ints that starts at 0, never decreases and stays below 2^31"
    if isinstance(value, Tensor):
        value = value.asnumpy()
    offsets = np.array(integers(value.tolist() if isinstance(value, np.ndarray) else value, expected), np.int64)
    if not offsets.size or offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any() or offsets[-1] >= 2**31:
        raise ValueError(expected)
    return offsets


@ops.constexpr(check=False)
def _positions(cu_seqlens: object, cp_size: object, cp_rank: object) -> Tensor:
    if cu_seqlens is None or (isinstance(cu_seqlens, (tuple, list)) and any(each is None for each in cu_seqlens)):
        raise TypeError(f"{_LABEL}: cu_seqlens must be known on the host. Call this outside the graph, and pass it in.")
    lengths = np.diff(parsed(_LABEL, "cu_seqlens", _offsets, cu_seqlens))
    ranks = parsed(_LABEL, "cp_size", positive, cp_size)
    rank = parsed(_LABEL, "cp_rank", integer, cp_rank)
    if not 0 <= rank < ranks:
        raise ValueError(f"{_LABEL}: cp_rank must be in [0, {ranks}), got {rank}")
    starts = np.zeros_like(lengths)
    if ranks > 1:
        chunks = [divmod(length, 2 * ranks) for length in lengths.tolist()]
        if any(left_over for _, left_over in chunks):
            raise ValueError(
                f"{_LABEL}: every length in cu_seqlens must be a multiple of 2 * cp_size = {2 * ranks}, got lengths "
                f"{reprlib.repr(lengths.tolist())}"
            )
        starts = np.array([size * at for size, _ in chunks for at in (rank, 2 * ranks - 1 - rank)], np.int64)
        lengths = np.repeat(np.array([size for size, _ in chunks], np.int64), 2)
    shifts = (starts - (np.cumsum(lengths) - lengths)).astype(np.int32)
    return Tensor(np.arange(lengths.sum(), dtype=np.int32) + np.repeat(shifts, lengths), ms.int32)


@indivisible
def packed_positions(cu_seqlens: Sequence[int] | np.ndarray | Tensor, *, cp_size: int = 1, cp_rank: int = 0) -> Tensor:
    """The `position_ids` of packed sequences, for `apply_rotary` with the layout "TND".

    Under context parallelism each sequence is cut into 2 * cp_size chunks, and a rank holds chunk `cp_rank` and the
    one as far from the back, which evens out causal attention. This runs on the host, so in a graph the arguments must
    be constants.

    Args:
        cu_seqlens: The offset at which each sequence starts, and then the total: 0 first, never decreasing.
        cp_size: The number of context-parallel ranks.
        cp_rank: This rank among them.

    Returns:
        The int32 position of each of this rank's tokens.

    Raises:
        TypeError: If an argument is not made of ints.
        ValueError: If `cu_seqlens` or `cp_rank` is out of order or range, or a length does not divide into the chunks.

    Examples:
        >>> import ms_ops
        >>> ms_ops.packed_positions([0, 4, 12], cp_size=2, cp_rank=0).asnumpy().tolist()
        [0, 3, 0, 1, 6, 7]
    """
    if isinstance(cu_seqlens, Tensor) and is_compiling() and not ops.isconstant(cu_seqlens):
        return _positions(None, cp_size, cp_rank)
    return _positions(cu_seqlens, cp_size, cp_rank)
