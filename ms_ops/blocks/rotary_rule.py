"""What `apply_rotary` accepts: its tensors, settings, dimensions and splits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .. import library
from ..library import FLOATS, Call, Input, Output, Rule, Setting
from ..ops.rope.formulas import MODES
from ..ops.rope.operators import SETTINGS as MODE
from ..ops.rope.operators import channel_multiple
from .table_rows import POSITION_IDS


def _rotary_dim(value: object) -> int | None:
    return None if value is None else library.positive(value)


def _sections(value: object) -> tuple[int, ...] | None:
    if value is None:
        return None
    expected = "None, or a tuple or list of ints with none negative"
    sections = library.integers(value, expected)
    if min(sections, default=-1) < 0:
        raise ValueError(expected)
    return sections


SETTINGS = MODE | {
    "layout": Setting(library.one_of("BSND", "BNSD", "SBND", "TND")),
    "rotary_dim": Setting(_rotary_dim),
    "sections": Setting(_sections),
}
INPUTS = {
    "q": Input(dtypes=FLOATS, ranks=[3, 4], saved_for=["cos", "sin"]),
    "k": Input(like="q", ranks=[3, 4], saved_for=["cos", "sin"]),
    "cos": Input(dtypes=FLOATS, ranks=[2, 3], precise=True, may_broadcast=True),
    "sin": Input(like="cos", ranks=[2, 3], precise=True, may_broadcast=True),
    "position_ids": POSITION_IDS,
}
OUTPUTS = {"rotated_q": Output(like="q"), "rotated_k": Output(like="k", needs="k")}


def _batch_dims(call: Call, sizes: Sequence[int | None]) -> tuple[str | int, ...]:
    """For the one axis, or none, that a table or the ids have for the batch."""
    return tuple(1 if size == 1 or call.settings["layout"] == "TND" else "batch" for size in sizes)


def _ids_dims(call: Call) -> tuple[str | int, ...]:
    sections, shape = call.settings["sections"], call.shape("position_ids")
    if sections is None and len(shape) == 3:
        call.refuse(f"position_ids may have three axes only with sections, got shape {shape}")
    if sections is not None and (len(shape) == 1 or shape[0] not in (None, len(sections))):
        call.refuse(
            f"position_ids must have a leading axis of {len(sections)} for sections {sections}, got shape {shape}"
        )
    leading = () if sections is None else (len(sections),)
    return (*leading, *_batch_dims(call, shape[len(leading) : -1]), "sequence")


def rule(call: Call) -> Rule:
    layout, has_k, has_ids = call.settings["layout"], "k" in call.inputs, "position_ids" in call.inputs

    def length(name: str) -> int | None:
        return dict(zip(layout.replace("T", "S"), call.shape(name), strict=False)).get("S")

    def dims_of(name: str, sequence: str) -> tuple[str, ...]:
        names = {"B": "batch", "S": sequence, "T": sequence, "N": f"{name} heads", "D": f"{name} head"}
        return tuple(names[letter] for letter in layout)

    def tables(rows: str) -> dict[str, tuple[str | int, ...]]:
        return dict.fromkeys(
            ("cos", "sin", "dcos", "dsin"), (*_batch_dims(call, call.shape("cos")[:-2]), rows, "width")
        )

    one_sequence = has_ids or not has_k or (length("q") is not None and length("q") == length("k"))
    q, k = dims_of("q", "sequence"), dims_of("k", "sequence" if one_sequence else "k sequence")
    dims = dict.fromkeys(("q", "dq", "rotated_q"), q) | dict.fromkeys(("k", "dk", "rotated_k"), k) | tables("positions")
    batch = ["batch"] * (layout != "TND")
    whole_sequence = Rule(
        dims | ({"position_ids": _ids_dims(call)} if has_ids else {}),
        split=batch,
        independent=["q heads"],
        within={"k heads": "q heads"} if has_k else {},
        note=f"The layout is {layout}; the batch of a table or of position_ids may also be 1.",
    )
    if has_ids:
        return replace(whole_sequence, split=[*batch, "sequence"])
    if not one_sequence:
        return whole_sequence
    whole_tables = replace(whole_sequence, windowed="sequence")
    if length("q") is None or length("q") != call.shape("cos")[-2]:
        return whole_tables
    return replace(whole_sequence, dims=dims | tables("sequence"), split=[*batch, "sequence"], otherwise=whole_tables)


def check(call: Call) -> None:
    sizes, q_dtype, table_dtype = call.sizes, call.inputs["q"].dtype, call.inputs["cos"].dtype
    if "float32" not in (q_dtype, table_dtype) and q_dtype != table_dtype:
        raise TypeError(f"apply_rotary: cos must be float32 or have the dtype of q, {q_dtype}, got {table_dtype}")
    if (rotated := _rotated_width(call)) is not None:
        _check_channels(call, rotated)
    if "position_ids" in call.inputs:
        return
    if call.settings["sections"] is not None:
        call.refuse("sections needs position_ids, with a row for each section")
    for length in (sizes[dim] for dim in ("sequence", "k sequence") if dim in sizes):
        if call.shape("cos")[-2] is not None and call.shape("cos")[-2] < length:  # type: ignore[operator]
            call.refuse(f"cos must have a row for each of the {length} positions, got shape {call.shape('cos')}")


def _rotated_width(call: Call) -> int | None:
    rotary_dim, width, multiple = call.settings["rotary_dim"], call.sizes.get("width"), channel_multiple(call)
    wanted = f"a multiple of {multiple} in mode {MODES[call.settings['mode']]!r}"
    if rotary_dim is None:
        if width is not None and width % multiple:
            hint = "If it has one angle per pair, give rotary_dim."
            call.refuse(f"the last axis of cos must be {wanted}, got shape {call.shape('cos')}. {hint}")
        return width
    if rotary_dim % multiple:
        call.refuse(f"rotary_dim must be {wanted}, got {rotary_dim}")
    if width is not None and width not in (rotary_dim, rotary_dim // 2):
        call.refuse(
            f"the last axis of cos must be rotary_dim = {rotary_dim} or half of it, got shape {call.shape('cos')}"
        )
    return rotary_dim


def _check_channels(call: Call, rotated: int) -> None:
    start, sections = call.settings["rotary_start"], call.settings["sections"]
    if sections is not None and 2 * sum(sections) != rotated:
        call.refuse(f"sections must add up to the {rotated // 2} pairs that are rotated, got {sections}")
    for name in ("q", "k"):
        if (head := call.sizes.get(f"{name} head")) is None:
            continue
        if rotated > head:
            source = "rotary_dim" if call.settings["rotary_dim"] else "the last axis of cos"
            call.refuse(f"{source} must be at most the head size, got {rotated} for {name} of shape {call.shape(name)}")
        if not (start <= head - rotated if start >= 0 else rotated <= -start <= head):
            call.refuse(
                f"rotary_start must leave room for {rotated} channels in the head of {name}, which has shape "
                f"{call.shape(name)}, got {start}"
            )
