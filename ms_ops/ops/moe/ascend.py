"""The MoE operators on Ascend. The kernels' limits come from CANN's documents and source, not from a card."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mindspore import Tensor, mint

from ... import library
from ...library import FLOATS, Call, Size, Target
from . import formulas, operators, with_ep, with_map
from .gradients import Gradients, of_unpermute_grad
from .operators import UNPERMUTE_GRADIENTS, permute
from .shapes import check, rule, settings
from .with_ep import UNPERMUTE_GRAD_INPUTS

_MAX_TOPK = 512  # but on 950, none for permute, unpermute and unpermute's gradient
_MAX_SORTED_SLOTS = 16_777_214
# Only recent releases run the WithEp operators there, and the library does not say which it is.
_WITHOUT_EP = ["950"]


@library.operator(
    "ms_ops::moe_token_unpermute_first_rows_grad",
    rule,
    inputs=UNPERMUTE_GRAD_INPUTS,
    outputs=UNPERMUTE_GRADIENTS,
    settings=settings("restore_shape"),
    check=check,
    label="moe_token_unpermute_grad",
    zero_when_empty=True,
)
def _first_rows_grad(
    unpermuted_grad: Tensor,
    sorted_indices: Tensor,
    permuted_tokens: Tensor,
    probs: Tensor | None,
    padded_mode: bool,
    restore_shape: None,
) -> tuple[Tensor, Tensor | None]:
    """Only the kernel of the EP form skips dropped rows. Its window here is all the rows that it is given."""
    return formulas.weighted_sum_gradients(permuted_tokens, unpermuted_grad, sorted_indices, probs)


@_first_rows_grad.backward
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
    if call.variables or call.sizes.get("rows") == 0 or _too_many_slots(call):
        return True
    if "row_range" in call.settings:
        return _beyond_the_kernel(call, target)
    return _topk_too_large(call, target) or ("rows" not in call.sizes and (call.settings["num_out_tokens"] or 0) < 0)


def _may_drop_rows(call: Call, target: Target) -> bool:
    return call.sizes.get("rows", 0) < call.sizes.get("slots", math.inf)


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
    _, sorted_indices = permute(mint.zeros((slot_count, 1), dtype=tokens.dtype), formulas.flat(indices))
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


_BEYOND = "top-k or the slot count is too large or unknown, a setting is a variable, or the chip lacks the kernel"
_TOPK = "top-k is above the kernel's limit, or unknown"

for _operator, _run in (
    (operators.moe_token_permute, _gathered),
    (with_ep.moe_token_permute_with_ep, _window_gathered),
):
    _operator.detour(
        "sort and gather",
        f"no row is kept, or {_BEYOND}",
        when=_permute_needs_gather,
        run=_run,
        fixed={"slot_count": lambda call: None if _too_many_slots(call) else call.sizes.get("slots")},
    )
operators.moe_token_permute_grad.detour("as unpermute", _BEYOND, when=_beyond_the_kernel)
operators.moe_token_unpermute.detour("summed outside", _TOPK, when=_topk_too_large)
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
with_ep.moe_token_unpermute_with_ep.detour("as unpermute", _BEYOND, when=_beyond_the_kernel)
with_ep.moe_token_unpermute_with_ep_grad.detour("as unpermute's gradient", _BEYOND, when=_beyond_the_kernel)
for _of_a_map in with_map.OPERATORS:
    _of_a_map.detour(
        "sort and gather", "this CANN lacks the function, or it refuses this pair of dtypes", when=_lacks_the_map_form
    )
