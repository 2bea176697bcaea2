"""The MoE operators on Ascend. The kernels' limits come from CANN's documents and source, not from a card."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mindspore import Tensor, float16, mint

from ... import library
from ...library import FLOATS, Call, Size, Target
from ..shapes import element_count, has_bytes, reshape
from . import formulas, operators, with_ep, with_map
from .gradients import Gradients, of_unpermute_grad
from .operators import UNPERMUTE_GRADIENTS, permute
from .shapes import check, rule, settings
from .with_ep import UNPERMUTE_GRAD_INPUTS, permute_with_ep, permute_with_ep_grad, probs_by_slot

_MAX_TOPK = 512  # but on 950, none for permute, unpermute and unpermute's gradient
_MAX_SORTED_SLOTS = 16_777_214
# Only recent releases run the WithEp operators there, and the library does not say which it is.
_WITHOUT_EP = ["950"]


def _gradients_of_first_rows(
    unpermuted_grad: Tensor,
    sorted_indices: Tensor,
    permuted_tokens: Tensor,
    probs: Tensor | None,
    padded_mode: bool,
    restore_shape: None,
) -> tuple[Tensor, Tensor | None]:
    return formulas.weighted_sum_gradients(permuted_tokens, unpermuted_grad, sorted_indices, probs)


def _of_first_rows_grad(
    for_rows: Tensor,
    for_probs: Tensor | None,
    permuted_tokens: Tensor,
    unpermuted_grad: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
) -> Gradients:
    d_rows, d_upstream, _, d_probs = of_unpermute_grad(
        for_rows, for_probs, permuted_tokens, unpermuted_grad, sorted_indices, probs
    )
    return d_upstream, None, d_rows, d_probs


def _first_rows_operator(name: str) -> library.Operator[..., tuple[Tensor, Tensor | None]]:
    """Unpermute's gradient for a kernel that skips dropped rows. Each chip has its own."""
    operator = library.operator(
        name,
        rule,
        inputs=UNPERMUTE_GRAD_INPUTS,
        outputs=UNPERMUTE_GRADIENTS,
        settings=settings("restore_shape"),
        check=check,
        label="moe_token_unpermute_grad",
        zero_when_empty=True,
    )(_gradients_of_first_rows)
    operator.backward(_of_first_rows_grad)
    return operator


_first_rows_grad = _first_rows_operator("ms_ops::moe_token_unpermute_first_rows_grad")
_active_rows_grad = _first_rows_operator("ms_ops::moe_token_unpermute_active_rows_grad")


def _rows_kept(call: Call) -> int:
    """950 refuses a negative count, so CANN is given the number of rows that it comes to."""
    limit = call.settings["num_out_tokens"]
    return 0 if limit is None else call.sizes.get("rows", limit)


operators.moe_token_permute.aclnn(
    """aclnnMoeTokenPermute(const aclTensor *tokens, const aclTensor *indices, int64_t num_out_tokens, bool padded_mode,
    const aclTensor *permuted, const aclTensor *sorted_indices)""",
    {"num_out_tokens": _rows_kept},
)
operators.moe_token_permute_grad.aclnn(
    """aclnnMoeTokenPermuteGrad(const aclTensor *permuted_grad, const aclTensor *sorted_indices, int64_t num_topk,
    bool padded_mode, aclTensor *d_tokens)"""
)
operators.moe_token_unpermute.aclnn(
    """aclnnMoeTokenUnpermute(const aclTensor *permuted_tokens, const aclTensor *sorted_indices, const aclTensor *probs,
    bool padded_mode, const aclIntArray *restore_shape, aclTensor *unpermuted)"""
)
operators.moe_token_unpermute_grad.aclnn(
    """aclnnMoeTokenUnpermuteGrad(const aclTensor *permuted_tokens, const aclTensor *unpermuted_grad,
    const aclTensor *sorted_indices, const aclTensor *probs, bool padded_mode, const aclIntArray *restore_shape,
    aclTensor *d_permuted, aclTensor *d_probs)"""
)
with_ep.moe_token_permute_with_ep.aclnn(
    """aclnnMoeTokenPermuteWithEp(const aclTensor *tokens, const aclTensor *indices, const aclTensor *probs,
    const aclIntArray *row_range, int64_t num_out_tokens, bool padded_mode, const aclTensor *permuted,
    const aclTensor *sorted_indices, const aclTensor *permuted_probs)""",
    {"num_out_tokens": 0},
    not_on=_WITHOUT_EP,
)
with_ep.moe_token_permute_with_ep_grad.aclnn(
    """aclnnMoeTokenPermuteWithEpGrad(const aclTensor *permuted_grad, const aclTensor *sorted_indices,
    const aclTensor *permuted_probs_grad, int64_t num_topk, const aclIntArray *row_range, bool padded_mode,
    const aclTensor *d_tokens, const aclTensor *d_probs)""",
    not_on=_WITHOUT_EP,
)
with_ep.moe_token_unpermute_with_ep.aclnn(
    """aclnnMoeTokenUnpermuteWithEp(const aclTensor *permuted_tokens, const aclTensor *sorted_indices,
    const aclTensor *probs, int64_t num_topk, const aclIntArray *row_range, bool padded_mode,
    const aclIntArray *restore_shape, const aclTensor *unpermuted)""",
    {"restore_shape": None},
    not_on=_WITHOUT_EP,
)
_UNPERMUTE_WITH_EP_GRAD = """aclnnMoeTokenUnpermuteWithEpGrad(const aclTensor *unpermuted_grad,
    const aclTensor *sorted_indices, const aclTensor *permuted_tokens, const aclTensor *probs, bool padded_mode,
    const aclIntArray *restore_shape, const aclIntArray *row_range, int64_t num_topk, const aclTensor *d_permuted,
    const aclTensor *d_probs)"""
with_ep.moe_token_unpermute_with_ep_grad.aclnn(_UNPERMUTE_WITH_EP_GRAD, {"restore_shape": None}, not_on=_WITHOUT_EP)
_first_rows_grad.aclnn(
    _UNPERMUTE_WITH_EP_GRAD,
    {"row_range": (0, Size("rows")), "num_topk": lambda call: call.sizes["top-k"]},
    not_on=_WITHOUT_EP,
)
_active_rows_grad.aclnn(
    """aclnnMoeFinalizeRoutingV2Grad(const aclTensor *unpermuted_grad, const aclTensor *sorted_indices,
    const aclTensor *permuted_tokens, const aclTensor *probs, const aclTensor *experts, const aclTensor *bias,
    int64_t drop_pad_mode, int64_t rows, int64_t expert_count, int64_t capacity, const aclTensor *d_permuted,
    const aclTensor *d_probs)""",
    {"experts": None, "bias": None, "drop_pad_mode": 0, "rows": Size("rows"), "expert_count": 0, "capacity": 0},
    omits=["padded_mode", "restore_shape"],
    not_on=["910B", "910_93"],
)

_BY_TOKEN = {"padded_mode": False, "restore_shape": (Size("tokens"), Size("hidden"))}
with_map.moe_permute_with_map.aclnn(
    """aclnnMoeTokenPermuteWithRoutingMap(const aclTensor *tokens, const aclTensor *routing_map, const aclTensor *probs,
    int64_t rows, bool padded_mode, aclTensor *permuted, aclTensor *permuted_probs, aclTensor *sorted_indices)""",
    {"rows": Size("rows"), "padded_mode": False},
    omits=["num_topk"],
)
with_map.moe_permute_with_map_grad.aclnn(
    """aclnnMoeTokenPermuteWithRoutingMapGrad(const aclTensor *permuted_grad, const aclTensor *permuted_probs_grad,
    const aclTensor *sorted_indices, const aclTensor *routing_map, int64_t experts, int64_t tokens, bool padded_mode,
    aclTensor *d_tokens, aclTensor *d_probs)""",
    {"experts": Size("experts"), "tokens": Size("tokens"), "padded_mode": False},
)
with_map.moe_unpermute_with_map.aclnn(
    """aclnnMoeTokenUnpermuteWithRoutingMap(const aclTensor *permuted_tokens, const aclTensor *sorted_indices,
    const aclTensor *routing_map, const aclTensor *probs, bool padded_mode, const aclIntArray *restore_shape,
    aclTensor *unpermuted, aclTensor *out_index, aclTensor *token_ids, aclTensor *chosen_probs)""",
    _BY_TOKEN,
)
with_map.moe_unpermute_with_map_grad.aclnn(
    """aclnnMoeTokenUnpermuteWithRoutingMapGrad(const aclTensor *unpermuted_grad, const aclTensor *sorted_indices,
    const aclTensor *token_ids, const aclTensor *routing_map, const aclTensor *permuted_tokens, const aclTensor *probs,
    bool padded_mode, const aclIntArray *restore_shape, const aclTensor *d_permuted, const aclTensor *d_probs)""",
    _BY_TOKEN,
)


def _topk_too_large(call: Call, target: Target) -> bool:
    return target.chip != "950" and call.sizes.get("top-k", math.inf) > _MAX_TOPK


def _too_many_slots(call: Call) -> bool:
    return call.sizes.get("slots", 0) > _MAX_SORTED_SLOTS


def _beyond_the_kernel(call: Call, target: Target) -> bool:
    """For permute's gradient and the WithEp operators."""
    return (
        bool(call.variables)
        or target.lacks_kernel(call)
        or call.sizes.get("top-k", math.inf) > _MAX_TOPK
        or ("row_range" in call.settings and _too_many_slots(call))
    )


def _permute_needs_gather(call: Call, target: Target) -> bool:
    if call.inputs["tokens"].dtype not in FLOATS:  # Only 950 takes int8, and then sorts large expert ids wrongly.
        return True
    if call.variables or call.sizes.get("rows") == 0 or _too_many_slots(call):
        return True
    if "row_range" in call.settings:
        return _beyond_the_kernel(call, target)
    return _topk_too_large(call, target) or ("rows" not in call.sizes and (call.settings["num_out_tokens"] or 0) < 0)


def _may_drop_rows(call: Call, target: Target) -> bool:
    return call.sizes.get("rows", 0) < call.sizes.get("slots", math.inf)


def _can_name_the_active_rows(call: Call, target: Target) -> bool:
    has_it = target.chip == "950" and target.has_function("aclnnMoeFinalizeRoutingV2Grad")
    return has_it and _may_drop_rows(call, target) and not _too_many_slots(call)


def _needs_gathering_by_row(call: Call, target: Target) -> bool:
    lacks_the_ep_form = target.chip in _WITHOUT_EP or not target.has_function("aclnnMoeTokenUnpermuteWithEpGrad")
    return _topk_too_large(call, target) or (
        _may_drop_rows(call, target) and (lacks_the_ep_form or _too_many_slots(call))
    )


def _lacks_the_map_form(call: Call, target: Target) -> bool:
    floats = [spec.dtype for spec in call.inputs.values() if spec.dtype in FLOATS]  # the last may be that of the probs
    return target.lacks_kernel(call) or not with_map.takes_dtypes(floats[0], floats[-1])


def _sort(tokens: Tensor, indices: Tensor, slot_count: int | None) -> tuple[Tensor, Tensor]:
    """As `formulas.sort`, but on CANN's kernel if that is known to take this many slots."""
    if slot_count is None:
        return formulas.sort(indices)
    dtype = float16 if has_bytes(tokens) else tokens.dtype
    _, sorted_indices = permute(mint.zeros((slot_count, 1), dtype=dtype), formulas.flat(indices))
    return formulas.inverse(sorted_indices), sorted_indices


def _gathered(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None, slot_count: int | None
) -> tuple[Tensor, Tensor]:
    slots, sorted_indices = _sort(tokens, indices, slot_count)
    return formulas.first_rows(tokens, indices, slots, num_out_tokens), sorted_indices


def _window_gathered(
    tokens: Tensor, indices: Tensor, probs: Tensor | None, row_range: Sequence[int], slot_count: int | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    slots, sorted_indices = _sort(tokens, indices, slot_count)
    rows, row_probs = formulas.window_of_rows(tokens, indices, probs, slots, row_range)
    return rows, sorted_indices, row_probs


def _probs_differ(call: Call, target: Target) -> bool:
    return len({spec.dtype for spec in call.inputs.values() if spec.dtype in FLOATS}) > 1


def _probs_apart(tokens: Tensor, indices: Tensor, probs: Tensor, row_range: Sequence[int]) -> tuple[Tensor, ...]:
    rows, sorted_indices, _ = permute_with_ep(tokens, indices, None, row_range)
    moved = permute_with_ep(reshape(probs, (element_count(probs.shape), 1)), sorted_indices, None, row_range)[0]
    return rows, sorted_indices, reshape(moved, (moved.shape[0],))


def _probs_apart_grad(
    permuted_grad: Tensor, sorted_indices: Tensor, permuted_probs_grad: Tensor, num_topk: int, row_range: Sequence[int]
) -> tuple[Tensor, Tensor]:
    d_tokens = permute_with_ep_grad(permuted_grad, sorted_indices, None, num_topk, row_range)[0]
    return d_tokens, probs_by_slot(permuted_probs_grad, sorted_indices, num_topk, row_range)


_BEYOND = "top-k or the slot count is too large or unknown, a setting is a variable, or the chip lacks the kernel"
_TOPK = "top-k is above the kernel's limit, or unknown"

for _operator, _run in (
    (operators.moe_token_permute, _gathered),
    (with_ep.moe_token_permute_with_ep, _window_gathered),
):
    _operator.detour(
        "sort and gather",
        f"the rows have 8 bits, none is kept, or {_BEYOND}",
        when=_permute_needs_gather,
        run=_run,
        fixed={"slot_count": lambda call: None if _too_many_slots(call) else call.sizes.get("slots")},
    )
operators.moe_token_permute_grad.detour("as unpermute", _BEYOND, when=_beyond_the_kernel)
operators.moe_token_unpermute.detour("summed outside", _TOPK, when=_topk_too_large)
operators.moe_token_unpermute_grad.detour(
    "with its row count",
    "with dropped rows the function would go out of bounds, because it does not tell its kernel how many there are",
    when=_can_name_the_active_rows,
    run=_active_rows_grad.local(),
)
operators.moe_token_unpermute_grad.detour(
    "gathered by row",
    f"{_TOPK}, or rows may be dropped and the chip lacks the kernel of the EP form",
    when=_needs_gathering_by_row,
)
operators.moe_token_unpermute_grad.detour(
    "as its EP form",
    "with dropped rows the kernel would go out of bounds",
    when=_may_drop_rows,
    run=_first_rows_grad.local(),
)
with_ep.moe_token_permute_with_ep_grad.detour("as unpermute", _BEYOND, when=_beyond_the_kernel)
for _with_probs, _apart in (
    (with_ep.moe_token_permute_with_ep, _probs_apart),
    (with_ep.moe_token_permute_with_ep_grad, _probs_apart_grad),
):
    _with_probs.detour("probs apart", "the kernel moves probs only in the rows' dtype", when=_probs_differ, run=_apart)
with_ep.moe_token_unpermute_with_ep.detour("as unpermute", _BEYOND, when=_beyond_the_kernel)
with_ep.moe_token_unpermute_with_ep_grad.detour("as unpermute's gradient", _BEYOND, when=_beyond_the_kernel)
for _of_a_map in with_map.OPERATORS:
    _of_a_map.detour(
        "sort and gather", "this CANN lacks the function, or it refuses this pair of dtypes", when=_lacks_the_map_form
    )
