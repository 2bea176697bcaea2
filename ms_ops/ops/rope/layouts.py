"""Which shapes and broadcasts the RoPE kernels of A2 and A3 take. CANN infers the layout from the shapes."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from ...library import Call

Sizes = tuple[int | None, ...]
# The shape that the tables are broadcast to, if they are, and then those in which a kernel sees x and the tables.
Regrouping = tuple[Sizes | None, Sizes, Sizes]

# B is batch, N heads and S sequence. For each order of x's axes, the table that varies along S alone. Every mode takes
# these.
_SHARED = (("BNS", "11S"), ("BSN", "1S1"), ("SBN", "S11"))
# Mode 0 also takes a table per batch, and a table of x's own shape.
_PER_BATCH = (("BNS", "B1S"), ("BSN", "BS1"), ("SBN", "SB1"))
_MAX_BATCH_OR_HEADS = 999
_MAX_BATCH_TIMES_HEADS_INTERLEAVED = 999
_MAX_BATCH_TIMES_HEADS_WITH_TABLE_GRADS = 1024
# Mode 0 forward with BNS and 11S: rows per position if half a row is aligned, or else the shortest head.
_ALIGNMENT_BYTES, _MAX_ROWS_PER_POSITION_ALIGNED, _MIN_HEAD_UNALIGNED = 32, 8, 80
# Mode 0 backward with a head of such a multiple skips the rows that share a table row by a 16-bit count of blocks.
_NARROW_STRIDE_HEAD_MULTIPLE, _MAX_NARROW_STRIDE_BYTES = 64, 65_535 * 32


@dataclass(frozen=True)
class Request:
    """One kernel launch. The shapes leave out the head axis. An unknown table size is taken to be that of x."""

    x: Sizes
    table: Sizes
    head: int
    item_bytes: int
    mode: int
    backward: bool
    table_grads: bool

    @classmethod
    def of(cls, call: Call) -> Request:
        name, spec = next(iter(call.inputs.items()))
        shapes = call.shape(name)[:-1], call.shape("cos")[:-1]
        item_bytes = 4 if spec.dtype == "float32" else 2
        return cls(*shapes, call.sizes["head"], item_bytes, call.settings["mode"], name == "dy", "dcos" in call.outputs)


def accepted(request: Request) -> bool:
    """True only if the kernel takes the shapes under every reading of them that it might choose."""
    if _overflows_a_stride(request):
        return False
    x, table = request.x, request.table
    full = tuple((order, order) for order, _ in _SHARED)
    tiers: list[tuple[tuple[str, str], ...]] = [_SHARED, _PER_BATCH + full] if request.mode == 0 else [_SHARED]
    if len(x) == 2:  # TND is BSND with one batch
        x, table, tiers = (1, *x), (1, *table), [tuple(each for each in tier if each[0] == "BSN") for tier in tiers]
    for tier in tiers:
        possible = [(order, form) for order, form in tier if _matches(form, x, table, surely=False)]
        if not all(_within_limits(request, dict(zip(order, x, strict=True)), form) for order, form in possible):
            return False
        if any(_matches(form, x, table, surely=True) for _, form in possible):
            return True
    return False


def _overflows_a_stride(request: Request) -> bool:
    if not request.backward or request.mode != 0 or request.head % _NARROW_STRIDE_HEAD_MULTIPLE:
        return False
    axes = zip(reversed(request.x), reversed(request.table), strict=True)
    sharing = math.prod(size or math.inf for size, _ in itertools.takewhile(lambda axis: axis[1] == 1, axes))
    return (sharing - 1) * request.head * request.item_bytes > _MAX_NARROW_STRIDE_BYTES


def _matches(form: str, x: Sizes, table: Sizes, surely: bool) -> bool:
    def axis_matches(letter: str, size: int | None, table_size: int | None) -> bool:
        if letter == "1":
            return table_size == 1 or (not surely and table_size is None)
        return table_size != 1 or size == 1 or (not surely and size is None)

    return all(map(axis_matches, form, x, table))


def _within_limits(request: Request, sizes: dict[str, int | None], form: str) -> bool:
    batch, heads, sequence = sizes["B"] or math.inf, sizes["N"] or math.inf, sizes["S"] or 1
    rows = batch * heads
    if max(batch, heads) > _MAX_BATCH_OR_HEADS:
        return False
    if request.mode == 1 and rows > _MAX_BATCH_TIMES_HEADS_INTERLEAVED:
        return False
    if request.table_grads and rows > _MAX_BATCH_TIMES_HEADS_WITH_TABLE_GRADS:
        return False
    if request.backward:
        return form not in ("B1S", "BS1") or batch < sequence
    if request.mode != 0 or form != "11S" or rows == 1:
        return True
    if request.head // 2 * request.item_bytes % _ALIGNMENT_BYTES == 0:
        return rows <= _MAX_ROWS_PER_POSITION_ALIGNED * sequence
    return request.head >= _MIN_HEAD_UNALIGNED


def merged(request: Request) -> tuple[Sizes, Sizes] | None:
    """The same memory with the fewest axes: neighbours that are both broadcast, or both not, become one."""
    if None in request.x or None in request.table:
        return None
    axes = [(size or 1, table == 1) for size, table in zip(request.x, request.table, strict=True) if size != 1]
    runs = [(math.prod(size for size, _ in run), key) for key, run in itertools.groupby(axes, lambda axis: axis[1])]
    rank = 2 if len(runs) < 2 or (len(runs) == 2 and not runs[0][1]) else 3
    if len(runs) == 1 and runs[0][1]:  # one table row for everything: one token with many heads
        runs.insert(0, (1, False))
    runs += [(1, True)] * (rank - len(runs))
    return tuple(size for size, _ in runs), tuple(1 if broadcast else size for size, broadcast in runs)


def regrouped(request: Request, repeated: Sizes | None = None) -> Regrouping | None:
    """With the fewest axes, if the kernel takes that. The tables are first broadcast to `repeated`."""
    shapes = merged(replace(request, table=repeated or request.table))
    if shapes is None or not accepted(replace(request, x=shapes[0], table=shapes[1])):
        return None
    return repeated and (*repeated, request.head), (*shapes[0], request.head), (*shapes[1], request.head)


def repeated_along_one_axis(request: Request) -> Regrouping | None:
    """With the smallest tables that the kernel takes, if those are still smaller than x."""
    x, table = request.x, request.table
    shared = [] if None in (*x, *table) else [axis for axis in range(len(x)) if table[axis] == 1 and x[axis] != 1]
    for axis in sorted(shared, key=lambda axis: x[axis] or 0) if len(shared) > 1 else ():
        # Two neighbouring axes that share a table row may trade sizes, as the batch and heads of BNSD have to.
        for place in (each for each in (axis, axis + 1) if each in shared):
            traded = tuple(x[axis] if at == place else x[place] if at == axis else size for at, size in enumerate(x))
            if found := regrouped(replace(request, x=traded), (*table[:place], x[axis], *table[place + 1 :])):
                return found
    return None
