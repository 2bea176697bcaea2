"""`packed_positions`: the position of each token within its packed sequence."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from mindspore import Tensor, int32, int64, mint, ops

from .. import library
from ..library import Call, Input, Output, Setting, integer, integers, parsed, positive
from ..ops.private_primitives import is_traced, tuple_to_tensor

_LABEL = "packed_positions"
_Ints: TypeAlias = Sequence[int] | np.ndarray | Tensor


def _array(value: object, expected: str) -> np.ndarray:
    if hasattr(value, "to_local"):
        raise TypeError("whole on this rank, so call full_tensor() on a DTensor")
    return np.array(integers(value.tolist() if isinstance(value, (Tensor, np.ndarray)) else value, expected), np.int64)


def _offsets(value: object) -> np.ndarray:
    expected = "a sequence of ints that starts at 0, never decreases and stays below 2^31"
    offsets = _array(value, expected)
    if not offsets.size or offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any() or offsets[-1] >= 2**31:
        raise ValueError(expected)
    return offsets


def _starts(value: object) -> np.ndarray:
    expected = "a sequence of ints, none negative and all below 2^31"
    starts = _array(value, expected)
    if ((starts < 0) | (starts >= 2**31)).any():
        raise ValueError(expected)
    return starts


def _total(value: object) -> int:
    expected = "an int from 0 to below 2^31"
    if not 0 <= (total := integer(value, expected)) < 2**31:
        raise ValueError(expected)
    return total


def _check_counts(sequences: int | None, starts: int | None, total: int, ranks: int, rank: int) -> None:
    if not 0 <= rank < ranks:
        raise ValueError(f"{_LABEL}: cp_rank must be in [0, {ranks}), got {rank}")
    if None not in (sequences, starts) and sequences != starts:
        raise ValueError(f"{_LABEL}: starts must have an item for each of the {sequences} sequences, got {starts}")
    if total % ranks:
        raise ValueError(
            f"{_LABEL}: total counts the tokens of all ranks, so cp_size = {ranks} must divide it, got {total}"
        )


@ops.constexpr(check=False)
def _on_the_host(cu_seqlens: object, starts: object, total: object, cp_size: object, cp_rank: object) -> Tensor:
    offsets = parsed(_LABEL, "cu_seqlens", _offsets, cu_seqlens)
    lengths, ranks = np.diff(offsets), parsed(_LABEL, "cp_size", positive, cp_size)
    rank = parsed(_LABEL, "cp_rank", integer, cp_rank)
    firsts = np.zeros_like(lengths) if starts is None else parsed(_LABEL, "starts", _starts, starts)
    if ranks > 1 and any(length % (2 * ranks) for length in lengths.tolist()):
        raise ValueError(
            f"{_LABEL}: every length in cu_seqlens must be a multiple of 2 * cp_size = {2 * ranks}, got lengths "
            f"{reprlib.repr(lengths.tolist())}"
        )
    tokens = int(offsets[-1]) if total is None else parsed(_LABEL, "total", _total, total)
    _check_counts(len(lengths), len(firsts), tokens, ranks, rank)
    if tokens < offsets[-1]:
        raise ValueError(f"{_LABEL}: total must be at least {offsets[-1]}, where cu_seqlens ends, got {tokens}")
    if (firsts + lengths > 2**31).any():
        raise ValueError(f"{_LABEL}: starts must keep every position below 2^31, got {reprlib.repr(firsts.tolist())}")
    if ranks > 1:
        chunks = lengths // ranks // 2
        firsts = np.stack([firsts + chunks * rank, firsts + lengths - chunks * (rank + 1)], 1).ravel()
        lengths = np.repeat(chunks, 2)
    shifts, positions = (firsts - (np.cumsum(lengths) - lengths)).astype(np.int32), np.zeros(tokens // ranks, np.int32)
    positions[: lengths.sum()] = np.arange(lengths.sum(), dtype=np.int32) + np.repeat(shifts, lengths)
    return Tensor(positions, int32)


def _check(call: Call) -> None:
    total, ranks, offsets = call.settings["total"], call.settings["cp_size"], call.sizes.get("offsets")
    if offsets == 0:
        call.refuse("cu_seqlens must start at 0, got an empty tensor")
    _check_counts(offsets and offsets - 1, call.sizes.get("sequences"), total, ranks, call.settings["cp_rank"])
    call.sizes["tokens"] = total // ranks


@library.operator(
    "ms_ops::packed_positions",
    "cu_seqlens[offsets], starts[sequences] -> positions[tokens]",
    inputs=dict.fromkeys(("cu_seqlens", "starts"), Input(dtypes=["int32", "int64"])),
    outputs={"positions": Output(dtype="int32")},
    settings={"total": Setting(_total), "cp_size": Setting(positive)},
    check=_check,
    zero_when_empty=True,
)
def _on_the_device(cu_seqlens: Tensor, starts: Tensor | None, total: int, cp_size: int, cp_rank: int) -> Tensor:
    """Only the CPU kernel checks the values."""
    offsets = mint.div(cu_seqlens.astype(int64), cp_size, rounding_mode="floor")
    tokens, zero = mint.arange(total // cp_size, dtype=int64), mint.zeros((1,), dtype=int64)
    # The tokens past the end are one more sequence.
    sequence = mint.searchsorted(offsets, tokens, right=True) - 1
    begin = mint.index_select(offsets, 0, sequence)
    end = mint.index_select(mint.cat((offsets, zero)), 0, sequence + 1)
    positions = tokens - begin
    if cp_size > 1:
        chunk = mint.div(end - begin, 2, rounding_mode="floor")
        positions = positions + chunk * (cp_rank + (positions >= chunk).astype(int64) * 2 * (cp_size - 1 - cp_rank))
    if starts is not None:
        positions = positions + mint.index_select(mint.cat((starts.astype(int64), zero)), 0, sequence)
    return (positions * (tokens < end).astype(int64)).astype(int32)


_on_the_device.cpu_kernel(None, "packed_positions", checks_contents=True)


@ops.constexpr(check=False)
def _constant(name: str, value: object) -> Tensor:
    return Tensor(parsed(_LABEL, name, _offsets if name == "cu_seqlens" else _starts, value))


def _is_known(value: object) -> bool:
    if library.is_compiling():
        return value is None or ops.isconstant(value)
    return not (isinstance(value, Tensor) and is_traced())


def _as_tensor(name: str, value: _Ints) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return _constant(name, value) if _is_known(value) else tuple_to_tensor(tuple(value), int64)


@library.indivisible
def packed_positions(
    cu_seqlens: _Ints, *, cp_size: int = 1, cp_rank: int = 0, starts: _Ints | None = None, total: int | None = None
) -> Tensor:
    """The `position_ids` of packed sequences, for `apply_rotary` with the layout "TND".

    Under context parallelism each sequence is cut into 2 * cp_size chunks, and a rank holds chunk `cp_rank` and the
    one as far from the back, which evens out causal attention.

    Args:
        cu_seqlens: The offset at which each sequence starts, and then where the last ends: 0 first, never decreasing.
        cp_size: The number of context-parallel ranks.
        cp_rank: This rank among them.
        starts: The first position of each sequence. By default 0.
        total: The number of tokens on all ranks together. Those past the last sequence get position 0. A graph needs
            it if `cu_seqlens` or `starts` is not a constant.

    Returns:
        The int32 position of each of this rank's tokens.

    Raises:
        TypeError: If an argument is not made of ints, or a graph lacks `total`.
        ValueError: If an argument is out of order or range, or a length does not divide into the chunks.
        RuntimeError: For the same in a tensor of a graph, on CPU.

    Examples:
        >>> import ms_ops
        >>> ms_ops.packed_positions([0, 4, 12], cp_size=2, cp_rank=0).asnumpy().tolist()
        [0, 3, 0, 1, 6, 7]
        >>> ms_ops.packed_positions([0, 2, 5], starts=[5, 1], total=6).asnumpy().tolist()
        [5, 6, 1, 2, 3, 0]
    """
    if (_is_known(cu_seqlens) and _is_known(starts)) or (total is None and not library.is_compiling()):
        return _on_the_host(cu_seqlens, starts, total, cp_size, cp_rank)
    if total is None:
        raise TypeError(
            "packed_positions: cu_seqlens must be known on the host, and so must starts, unless total gives the number "
            "of tokens."
        )
    firsts = None if starts is None else _as_tensor("starts", starts)
    return _on_the_device(_as_tensor("cu_seqlens", cu_seqlens), firsts, total, cp_size, cp_rank)
