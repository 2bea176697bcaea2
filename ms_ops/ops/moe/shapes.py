"""The settings, dimension rule and size checks that the MoE operators share."""

from __future__ import annotations

from ...library import UNKNOWN, Call, Rule, Setting, integer, integers, only, positive

MAX_SLOTS = 2**31 - 1  # sorted_indices is int32


def _row_range(value: object) -> tuple[int, ...]:
    expected = "a pair of ints (start, end) with 0 <= start <= end"
    window = integers(value, expected)
    if len(window) != 2 or not 0 <= window[0] <= window[1]:
        raise ValueError(expected)
    return window


def _num_out_tokens(value: object) -> int | None:
    return None if value is None else integer(value, "an int or None") or None


_IGNORED = "CANN accepts other values and silently computes something else"
_SETTINGS = {
    "padded_mode": Setting(only(False, _IGNORED)),
    "restore_shape": Setting(only(None, _IGNORED)),
    "num_topk": Setting(positive, variable=True),
    "num_out_tokens": Setting(_num_out_tokens, variable=True),
    "row_range": Setting(_row_range, variable=True, length=2),
}

_BY_TOKEN = ("tokens", "unpermuted", "unpermuted_grad", "d_tokens")
_BY_ROW = ("permuted", "permuted_tokens", "permuted_grad", "d_permuted")


def settings(*names: str) -> dict[str, Setting]:
    """Every operator has `padded_mode` too."""
    return {name: _SETTINGS[name] for name in (*names, "padded_mode")}


def rule(call: Call) -> Rule:
    choices = ("tokens",) if "indices" in call.inputs and len(call.shape("indices")) == 1 else ("tokens", "top-k")
    has_window = "row_range" in call.settings
    # Probs that are only moved along do not depend on the hidden axis, so a sum over its parts would count them twice.
    sorts_probs = "permuted_probs_grad" in call.inputs or {"indices", "probs"} <= set(call.inputs)
    splittable = [*["rows"] * (not has_window), *["hidden"] * (not sorts_probs)]
    return Rule(
        dict.fromkeys(_BY_TOKEN, ("tokens", "hidden"))
        | dict.fromkeys(_BY_ROW, ("rows", "hidden"))
        | dict.fromkeys(("indices", "probs", "d_probs"), choices)
        | dict.fromkeys(("permuted_probs", "permuted_probs_grad"), ("rows",))
        | {"sorted_indices": ("slots",)},
        independent=splittable if "indices" in call.inputs else (),
        summed=() if "indices" in call.inputs else splittable,
        windowed="" if has_window else "rows",
        per_rank=("tokens", "slots"),
        numbering="sorted_indices",
    )


def check(call: Call) -> None:
    _relate_slots(call)
    _relate_rows(call)


def _relate_slots(call: Call) -> None:
    """slots = tokens * top-k"""
    sizes, declared = call.sizes, call.settings.get("num_topk")
    table = next((name for name in ("indices", "probs") if name in call.inputs), None)
    if table and sizes.get("top-k") == 0:
        call.refuse(f"{table} must have at least one choice per token, got shape {call.shape(table)}")
    if isinstance(declared, int) and sizes.setdefault("top-k", declared) != declared:
        call.refuse(f"num_topk must be {sizes['top-k']}, the last axis of probs, got {declared}")
    if declared is None and (table is None or len(call.shape(table)) == 1):
        sizes["top-k"] = 1

    tokens, topk, slots = sizes.get("tokens"), sizes.get("top-k"), sizes.get("slots")
    if tokens is not None and topk is not None:
        if sizes.setdefault("slots", tokens * topk) != tokens * topk:
            source = table or "unpermuted_grad"
            call.refuse(
                f"sorted_indices must have {tokens} tokens x top-{topk} = {tokens * topk} entries to go with "
                f"{source} of shape {call.shape(source)}{' and num_topk' if declared else ''}, got {slots}"
            )
    elif slots is not None and topk is not None:
        if slots % topk:
            divisor = "num_topk" if declared else "the last axis of probs"
            call.refuse(f"{divisor} must divide the {slots} entries of sorted_indices, got {topk}")
        sizes["tokens"] = slots // topk
    if sizes.get("slots", 0) > MAX_SLOTS:
        call.refuse(f"{table or 'sorted_indices'} must have at most {MAX_SLOTS} entries, got {sizes['slots']}")


def _relate_rows(call: Call) -> None:
    sizes, slots = call.sizes, call.sizes.get("slots")
    holder = next((name for name in _BY_ROW if name in call.inputs), None)
    window = call.settings.get("row_range")
    if isinstance(window, tuple):
        start, end = window
        if slots is not None and end > slots:
            call.refuse(f"row_range must end at or before {slots}, the number of sorted rows, got {window}")
        if sizes.setdefault("rows", end - start) != end - start:
            call.refuse(f"{holder} must have {end - start} rows to go with row_range {window}, got {sizes['rows']}")
    elif slots is None:
        return
    elif holder and sizes.get("rows", 0) > slots:
        call.refuse(f"{holder} must have at most {slots} rows, the length of sorted_indices, got {sizes['rows']}")
    elif (limit := call.settings.get("num_out_tokens", UNKNOWN)) is not UNKNOWN:
        sizes["rows"] = slots if limit is None else min(limit, slots) if limit > 0 else max(slots + limit, 0)
