"""`apply_rotary`: RoPE as a model calls it."""

from __future__ import annotations

from mindspore import Tensor, float32, ops

from .. import library
from ..library import FLOATS, Call, Input, Output, Rule, Setting
from ..ops.rope.formulas import MODES
from ..ops.rope.operators import SETTINGS, channel_multiple, rope
from ..ops.rope.partial import covers_the_head, partial_rope
from ..ops.shapes import reshape, transpose
from .table_rows import POSITION_IDS, checked_positions, looked_up


def _rule(call: Call) -> Rule:
    layout = call.settings["layout"]
    names = {"B": "batch", "S": "sequence", "T": "sequence", "D": "head"}
    q, k = (tuple(names.get(letter, heads) for letter in layout) for heads in ("q heads", "k heads"))

    def batch_of(name: str, rank: int) -> tuple[str | int, ...]:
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
        split=[dim for dim in q if dim != "head" and (dim != "sequence" or has_ids or row_per_token)],
        like={"k heads": "q heads"},
        note=f"The layout is {layout}; the batch of a table or of position_ids may also be 1.",
    )


def _check(call: Call) -> None:
    sizes, table_dtype = call.sizes, call.inputs["cos"].dtype
    if table_dtype not in ("float32", call.inputs["q"].dtype):
        raise TypeError(f"apply_rotary: cos must be float32 or have the dtype of q, got {table_dtype}")
    mode, width, multiple = MODES[call.settings["mode"]], sizes.get("width", 0), channel_multiple(call)
    if width % multiple or width > sizes.get("head", width):
        call.refuse(
            f"the last axis of cos must be a multiple of {multiple} in mode {mode!r} and at most the head size, got "
            f"shape {call.shape('cos')} for q of shape {call.shape('q')}"
        )
    if "position_ids" not in call.inputs and sizes.get("positions", float("inf")) < sizes.get("sequence", 0):
        call.refuse(f"cos must have a row for each of the {sizes['sequence']} positions, got shape {call.shape('cos')}")


def _for_layout(cos: Tensor, sin: Tensor, layout: str) -> tuple[Tensor, Tensor]:
    batch, sequence, width = ((1,) + cos.shape)[-3:]
    shape: tuple[int, ...] = (sequence, 1, width)
    if layout == "BSND":
        shape = (batch, sequence, 1, width)
    elif layout == "BNSD":
        shape = (batch, 1, sequence, width)
    elif layout == "SBND":
        shape = (sequence, batch, 1, width)
        if not (ops.isconstant(batch) and batch == 1):
            cos, sin = transpose(cos, (1, 0, 2)), transpose(sin, (1, 0, 2))
    return reshape(cos, shape), reshape(sin, shape)


def _per_token(table: Tensor, ids: Tensor | None, sequence: int) -> Tensor:
    if ids is None:
        return table[:sequence] if table.ndim == 2 else table[:, :sequence]
    table = table if table.ndim == 3 else reshape(table, (1,) + table.shape)
    return looked_up(table, ids if ids.ndim == 2 else reshape(ids, (1, sequence)))


@library.operator(
    "ms_ops::apply_rotary",
    _rule,
    inputs={
        "q": Input(dtypes=FLOATS, ranks=[3, 4]),
        "k": Input(like="q", ranks=[3, 4]),
        "cos": Input(dtypes=FLOATS, ranks=[2, 3], precise=True, may_broadcast=True),
        "sin": Input(like="cos", ranks=[2, 3], precise=True, may_broadcast=True),
        "position_ids": POSITION_IDS,
    },
    outputs={"rotated_q": Output(like="q"), "rotated_k": Output(like="k")},
    settings={"layout": Setting(library.one_of("BSND", "BNSD", "SBND", "TND"))} | SETTINGS,
    check=_check,
    static_ranks=True,
)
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
    ids = None if position_ids is None else checked_positions(position_ids, ops.stop_gradient(cos))
    sequence = q.shape[1 if layout == "BSND" else 2 if layout == "BNSD" else 0]
    table_dtype, positions = cos.dtype, cos.shape[-2]
    if (
        table_dtype != float32 and library.device() == "CPU"
    ):  # whose kernel takes that, and which cannot reshape bfloat16
        cos, sin, table_dtype = cos.astype(float32), sin.astype(float32), float32
    if ids is not None or not (ops.isconstant((positions, sequence)) and positions == sequence):
        cos, sin = _per_token(cos, ids, sequence), _per_token(sin, ids, sequence)
    cos, sin = _for_layout(cos, sin, layout)
    if covers_the_head(cos, q) and table_dtype == q.dtype:
        return rope(q, cos, sin, mode), rope(k, cos, sin, mode)
    return partial_rope(q, cos, sin, mode), partial_rope(k, cos, sin, mode)  # type: ignore[arg-type]


ApplyRotary = apply_rotary.cell(
    "ApplyRotary",
    """`apply_rotary` as a Cell, called with `(q, k, cos, sin, position_ids=None)`.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> q, cos, sin = ms.Tensor([[[1.0, 2.0]]]), ms.Tensor([[0.0, 0.0]]), ms.Tensor([[1.0, 1.0]])
        >>> ms_ops.nn.ApplyRotary("TND")(q, q, cos, sin)[1].asnumpy().tolist()
        [[[-2.0, 1.0]]]
    """,
)
