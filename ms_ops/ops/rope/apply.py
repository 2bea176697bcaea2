"""`apply_rotary`: RoPE as a model calls it."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...backends.dispatch import Launch, bind
from ...backends.private_api import device_target
from ...backends.private_capture import indivisible
from ...core.call import Call
from ...core.declaration import FLOATS, Dim, Input, Kernel, Operator, Output, Rule, Setting, composite
from ...core.routes import composed
from ...core.settings import one_of
from ...parallel.graph import distributed
from ...parallel.sharded_cell import ShardedCell
from ..filler_rows import add_filler_rows
from .operators import MODES, ROPE, rope
from .partial import partial_rope
from .rows import selected_rows

_LAYOUTS = ("BSND", "BNSD", "SBND", "TND")
_POSITION_IDS = Input("position_ids", ("int32", "int64"), (1, 2))


def _rule(call: Call) -> Rule:
    layout = call.settings["layout"]
    names = {"B": "batch", "S": "sequence", "T": "sequence", "D": "head"}
    q, k = (tuple(names.get(letter, heads) for letter in layout) for heads in ("q heads", "k heads"))

    def batch_of(name: str, rank: int) -> tuple[Dim, ...]:
        shape = call.shape(name)
        return () if len(shape) < rank else (1,) if shape[0] == 1 or layout == "TND" else ("batch",)

    has_ids, positions = "position_ids" in call.inputs, call.shape("cos")[-2]
    sequence = dict(zip(q, call.shape("q"), strict=False)).get("sequence")
    row_per_token = not has_ids and positions is not None and positions == sequence
    table = (*batch_of("cos", 3), "sequence" if row_per_token else "positions", "width")
    dims = {"q": q, "rotated_q": q, "k": k, "rotated_k": k, "cos": table, "sin": table}
    return Rule(
        dims | ({"position_ids": (*batch_of("position_ids", 2), "sequence")} if has_ids else {}),
        # Each rank would start again at the first row of a longer table.
        whole=("head", "width", "positions", *(() if has_ids or row_per_token else ("sequence",))),
        like={"k heads": "q heads"},
        note=f"The layout is {layout}; the batch of a table or of position_ids may also be 1.",
    )


def _check(call: Call) -> None:
    sizes, table_dtype = call.sizes, call.inputs["cos"].dtype
    if table_dtype not in ("float32", call.inputs["q"].dtype):
        raise TypeError(f"apply_rotary: cos must be float32 or have the dtype of q, got {table_dtype}")
    mode, width = MODES[call.settings["mode"]], sizes.get("width", 0)
    multiple = 4 if mode == "quarter" else 2
    if width % multiple or width > sizes.get("head", width):
        call.refuse(
            f"the last axis of cos must be a multiple of {multiple} in mode {mode!r} and at most the head size, got "
            f"shape {call.shape('cos')} for q of shape {call.shape('q')}"
        )
    if "position_ids" not in call.inputs and sizes.get("positions", float("inf")) < sizes.get("sequence", 0):
        call.refuse(f"cos must have a row for each of the {sizes['sequence']} positions, got shape {call.shape('cos')}")


def _as_int64(tensors: Any, settings: Any) -> Tensor:
    return tensors[0].astype(ms.int64)


def _no_gradients(tensors: Any, settings: Any, checked: Tensor, gradient: Tensor) -> tuple[Any, ...]:
    return None, None


def _ids_rule(call: Call) -> Rule:
    ids, table = ("batch", "sequence")[-len(call.shape("position_ids")) :], ("tables", "positions", "width")
    return Rule({"position_ids": ids, "checked": ids, "cos": table[-len(call.shape("cos")) :]}, whole=table)


_checked_positions = bind(
    Operator(
        "checked_positions",
        public_name="position lookup",
        inputs=(_POSITION_IDS, Input("cos", FLOATS, (2, 3))),
        outputs=(Output("checked", dtype="int64"),),
        rule=_ids_rule,
        kernel=Kernel("checked_positions", checks_contents=True),
        ascend=composed("checking the ids would make the host wait for the card", lambda call: _as_int64),
        backward=_no_gradients,
    )
)


@ops.constexpr
def _constant_column(count: int) -> Tensor:
    return Tensor(np.arange(count).reshape(count, 1))


def _column_of_numbers(count: int) -> Tensor:
    return _constant_column(count) if ops.isconstant(count) else ops.arange(count).reshape((count, 1))


def _looked_up(table: Tensor, ids: Tensor, on_cpu: bool) -> Tensor:
    """The rows of a (batch, positions, width) table for (batch, sequence) ids. Either batch may be 1."""
    batch, positions, width = table.shape
    rows = ids if batch == 1 else ids + _column_of_numbers(batch) * positions
    every_row, wanted = table.reshape((batch * positions, width)), rows.reshape((rows.shape[0] * rows.shape[1],))
    if not on_cpu:
        flat = selected_rows((every_row, wanted), ())
    elif ops.isconstant(wanted.shape + every_row.shape) and wanted.shape[0] == 0:  # `gather` would have no gradient
        flat = add_filler_rows((every_row,), (-batch * positions,))
    else:
        flat = ops.gather(every_row, wanted, 0)
    return flat.reshape(rows.shape + (width,))


def _for_layout(table: Tensor, layout: str) -> Tensor:
    batch, sequence, width = table.shape
    if layout == "BSND":
        return table.reshape((batch, sequence, 1, width))
    if layout == "BNSD":
        return table.reshape((batch, 1, sequence, width))
    if layout == "SBND" and not (ops.isconstant(batch) and batch == 1):
        table = ops.transpose(table, (1, 0, 2))
    return table.reshape((sequence, batch, 1, width) if layout == "SBND" else (sequence, 1, width))


def _build(call: Call) -> Launch:
    layout, mode, dtype = call.settings["layout"], call.settings["mode"], call.inputs["cos"].dtype
    # The CPU kernel takes float32 tables anyway, and MindSpore cannot reshape or gather bfloat16 there.
    on_cpu = device_target() == "CPU"
    widen = on_cpu and dtype != "float32"
    whole_head = "head" in call.sizes and call.sizes["head"] == call.sizes.get("width")
    rotate = rope if whole_head and not widen and dtype == call.inputs["q"].dtype else partial_rope
    sequence_axis, is_longer = max(layout.find("S"), 0), "positions" in call.rule.dims["cos"]

    def per_token(table: Tensor, ids: Tensor | None, sequence: int) -> Tensor:
        table = table.astype(ms.float32) if widen else table
        table = table if table.ndim == 3 else table.reshape((1,) + table.shape)
        if ids is not None:
            table = _looked_up(table, ids if ids.ndim == 2 else ids.reshape((1, sequence)), on_cpu)
        elif is_longer:
            table = table[:, :sequence]
        return _for_layout(table, layout)

    def run(tensors: Any, settings: Any) -> tuple[Tensor, Tensor]:
        q, k, cos, sin, ids = tensors
        if ids is not None:
            ids = _checked_positions((ids, ops.stop_gradient(cos)), ())
        cos, sin = per_token(cos, ids, q.shape[sequence_axis]), per_token(sin, ids, q.shape[sequence_axis])
        return rotate((q, cos, sin), (mode,)), rotate((k, cos, sin), (mode,))

    return run


APPLY_ROTARY = composite(
    "apply_rotary",
    inputs=(
        Input("q", FLOATS, (3, 4)),
        Input("k", "q", (3, 4)),
        Input("cos", FLOATS, (2, 3), precise=True, may_broadcast=True),
        Input("sin", "cos", (2, 3), precise=True, may_broadcast=True),
        Input("position_ids", _POSITION_IDS.dtypes, _POSITION_IDS.ranks, optional=True),
    ),
    settings=(Setting("layout", one_of(*_LAYOUTS)), *ROPE.settings),
    outputs=(Output("rotated_q", like="q"), Output("rotated_k", like="k")),
    rule=_rule,
    check=_check,
    composition=_build,
)
_apply_rotary = distributed(APPLY_ROTARY)


@indivisible
def apply_rotary(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    layout: str = "BSND",
    mode: int | str = "half",
    position_ids: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Applies rotary position embedding to queries and keys, from tables with a row per position.

    Args:
        q: The queries, in float32, float16 or bfloat16.
        k: The keys. They may have another number of heads.
        cos: Shape (positions, width) or (batch, positions, width), in float32 or the dtype of `q`. A width below the
            head size rotates the first channels and passes the rest through.
        sin: The shape and dtype of `cos`.
        layout: The order of the axes: "BSND", "BNSD", "SBND", or "TND" for packed tokens.
        mode: As for `rotary_position_embedding`.
        position_ids: Each token's row of the tables, in int32 or int64, with shape (sequence,) or (batch, sequence)
            in every layout. Without it, token i takes row i.

    Returns:
        `(q, k)`, rotated.

    Raises:
        TypeError: If a type or dtype is unsupported.
        ValueError: If a shape, `layout` or `mode` does not fit.
        RuntimeError: On CPU, if a position id is not a row of the tables.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> q = ms.Tensor([[[1, 2, 3, 4, 5, 6]]], ms.float32)
        >>> cos, sin = ms.Tensor([[1] * 4, [0] * 4], ms.float32), ms.Tensor([[0] * 4, [1] * 4], ms.float32)
        >>> ms_ops.apply_rotary(q, q, cos, sin, layout="TND", position_ids=ms.Tensor([1]))[0].asnumpy().tolist()
        [[[-3.0, -4.0, 1.0, 2.0, 5.0, 6.0]]]
    """
    return _apply_rotary((q, k, cos, sin, position_ids), (layout, mode))


class ApplyRotary(ShardedCell):
    """`apply_rotary` as a Cell, called with `(q, k, cos, sin, position_ids=None)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> q, cos, sin = ms.Tensor([[[1.0, 2.0]]]), ms.Tensor([[0.0, 0.0]]), ms.Tensor([[1.0, 1.0]])
        >>> ms_ops.nn.ApplyRotary("TND")(q, q, cos, sin)[1].asnumpy().tolist()
        [[[-2.0, 1.0]]]
    """

    def __init__(self, layout: str = "BSND", mode: int | str = "half") -> None:
        super().__init__(APPLY_ROTARY, layout, mode)

    def construct(
        self, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, position_ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return _apply_rotary((q, k, cos, sin, position_ids), self._arguments)
