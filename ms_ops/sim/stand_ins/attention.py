"""Flash attention and its gradient, for batches and for packed sequences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from .._stand_in import stand_in
from ._formula import Array, choose, given, parameters, put, refuse, wide

# Finite, and exact in the float32 that carries a row's maximum to the gradient.
_HIDDEN = float(np.finfo(np.float32).min)
# The order of the axes once H has been split into N and D, and T has been given a batch of 1.
_ORDERS = {"BSH": "BSND", "SBH": "SBND", "BSND": "BSND", "BNSD": "BNSD", "TND": "BSND"}


@dataclass
class _Block:
    """A whole batch, or one packed sequence. Arrays are BNSD, with each key head repeated for its query heads."""

    rows: slice
    columns: slice
    query: Array
    key: Array
    value: Array
    scores: Array
    dropout: Array | float

    def statistics(self, flat: Array) -> Array:
        """This block's part of the rows' maxima or sums. A packed sequence has its heads first, as a batch does."""
        batch, heads = self.scores.shape[:2]
        return flat[batch * heads * self.rows.start : batch * heads * self.rows.stop].reshape(batch, heads, -1, 1)


def _to_bnsd(x: Array, layout: str, heads: int) -> Array:
    order = choose("inputLayout", layout, _ORDERS)
    x = x.reshape(*x.shape[:2], heads, -1) if "H" in layout else x[None] if layout == "TND" else x
    return wide(x).transpose([order.index(axis) for axis in "BNSD"])


def _put_bnsd(out: Array, value: Array, layout: str) -> None:
    put(out, value.transpose(["BNSD".index(axis) for axis in _ORDERS[layout]]))


def _operands(call: SimpleNamespace) -> tuple[Array, Array, Array]:
    refuse(
        realShift=given(call.realShift),
        paddingMask=given(call.paddingMask),
        prefix=given(call.prefix),
        keepProb_below_1_without_dropMask=call.keepProb < 1 and not given(call.dropMask),
    )
    choose("innerPrecise", call.innerPrecise, dict.fromkeys([0, 1]))
    choose("pseType", getattr(call, "pseType", 1), dict.fromkeys([0, 1]))
    query = _to_bnsd(call.query, call.inputLayout, call.headNum)
    key_heads = call.key.shape[-1] // query.shape[-1]  # only a layout with H needs it
    return query, _to_bnsd(call.key, call.inputLayout, key_heads), _to_bnsd(call.value, call.inputLayout, key_heads)


def _spans(ends: list[int], total: int) -> list[slice]:
    if not ends or sorted([0, *ends]) != [0, *ends] or ends[-1] != total:
        raise ValueError(f"the sequences' ends {ends} must rise to the number of tokens, {total}")
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def _hidden(call: SimpleNamespace, rows: int, columns: int) -> Array | bool:
    """Modes 2 to 4 come with a fixed triangle for a mask, which says nothing that the mode does not."""
    from_the_end = choose("sparseMode", call.sparseMode, {0: False, 1: False, 2: False, 3: True, 4: True})
    if not given(call.attenMask):
        return False
    ahead = np.arange(columns) - np.arange(rows)[:, None] - (columns - rows if from_the_end else 0)
    outside = ahead > 0 if call.sparseMode in (2, 3) else (ahead > call.nextTokens) | (-ahead > call.preTokens)
    if call.sparseMode >= 2:
        refuse(a_sparseMode_that_hides_every_key_from_a_query=outside.all(-1).any())
        return outside
    mask = (call.attenMask[..., :rows, :columns] if call.inputLayout == "TND" else call.attenMask) != 0
    return mask if call.sparseMode == 1 else mask | outside


def _blocks(call: SimpleNamespace, query: Array, key: Array, value: Array) -> Iterator[_Block]:
    packed = call.inputLayout == "TND"
    row_spans = _spans(call.actualSeqQLen if packed else [query.shape[2]], query.shape[2])
    column_spans = _spans(call.actualSeqKvLen if packed else [key.shape[2]], key.shape[2])
    key, value = (each.repeat(query.shape[1] // key.shape[1], 1) for each in (key, value))
    bits = np.unpackbits(call.dropMask.ravel(), bitorder="little") if call.keepProb < 1 else None
    for rows, columns in zip(row_spans, column_spans, strict=True):
        if rows.start == rows.stop:
            continue
        q, k, v = query[:, :, rows], key[:, :, columns], value[:, :, columns]
        scores = np.where(_hidden(call, q.shape[2], k.shape[2]), _HIDDEN, q @ k.swapaxes(2, 3) * call.scaleValue)
        dropout = 1.0
        if bits is not None:
            dropout, bits = bits[: scores.size].reshape(scores.shape) / call.keepProb, bits[scores.size :]
        yield _Block(rows, columns, q, k, v, scores, dropout)


def _forward(call: SimpleNamespace) -> None:
    query, key, value = _operands(call)
    out = np.zeros((*query.shape[:3], value.shape[3]))
    maxima, sums = np.zeros((2, out[..., 0].size))
    for block in _blocks(call, query, key, value):
        largest, total = block.statistics(maxima), block.statistics(sums)
        largest[...] = block.scores.max(-1, keepdims=True).astype(np.float32)
        powers = np.exp(block.scores - largest)
        total[...] = powers.sum(-1, keepdims=True)
        out[:, :, block.rows] = (powers / total * block.dropout) @ block.value
    _put_bnsd(call.attentionOut, out, call.inputLayout)
    put(call.softmaxMaxOut, maxima.repeat(8))
    put(call.softmaxSumOut, sums.repeat(8))


def _backward(call: SimpleNamespace) -> None:
    """It uses the statistics and the output that it is given: ring attention passes those of all the keys."""
    query, key, value = _operands(call)
    dy, out = (_to_bnsd(each, call.inputLayout, call.headNum) for each in (call.dy, call.attentionIn))
    maxima, sums = (wide(each).ravel()[::8] for each in (call.softmaxMax, call.softmaxSum))
    dq, dk, dv = np.zeros(query.shape), np.zeros(key.shape), np.zeros(value.shape)
    for block in _blocks(call, query, key, value):
        weights = np.exp(block.scores - block.statistics(maxima)) / block.statistics(sums)
        grad = dy[:, :, block.rows]
        mean = (grad * out[:, :, block.rows]).sum(-1, keepdims=True)
        dscores = weights * (grad @ block.value.swapaxes(2, 3) * block.dropout - mean) * call.scaleValue
        dq[:, :, block.rows] = dscores @ block.key
        for total, left, right in ((dk, dscores, block.query), (dv, weights * block.dropout, grad)):
            each = left.swapaxes(2, 3) @ right
            total[:, :, block.columns] = each.reshape(*key.shape[:2], -1, *each.shape[2:]).sum(2)
    for target, gradient in ((call.dqOut, dq), (call.dkOut, dk), (call.dvOut, dv)):
        _put_bnsd(target, gradient, call.inputLayout)


def _register(name: str, function: Callable[[SimpleNamespace], None], *parts: str) -> None:
    """The versions differ in which parameters they have, so the functions above take them by name."""
    prototype = f"aclnn{name}({', '.join(parts)})"
    names = [each for _, each in parameters(prototype)]

    @stand_in(prototype)
    def run(*arguments: object) -> None:
        with np.errstate(all="ignore"):
            function(SimpleNamespace(**dict(zip(names, arguments, strict=True))))


_QKV = "const aclTensor *query, const aclTensor *key, const aclTensor *value"
_MASKS = (
    "const aclTensor *realShift, const aclTensor *dropMask, const aclTensor *paddingMask, const aclTensor *attenMask"
)
_INPUTS = f"{_QKV}, {_MASKS}, const aclIntArray *prefix"
_GRAD_INPUTS = (
    f"{_QKV}, const aclTensor *dy, {_MASKS}, const aclTensor *softmaxMax, const aclTensor *softmaxSum,"
    " const aclTensor *softmaxIn, const aclTensor *attentionIn, const aclIntArray *prefix"
)
_ENDS = "const aclIntArray *actualSeqQLen, const aclIntArray *actualSeqKvLen"
_OPTIONS = (
    "double scaleValue, double keepProb, int64_t preTokens, int64_t nextTokens, int64_t headNum, char *inputLayout,"
    " int64_t innerPrecise, int64_t sparseMode"
)
# The two starts only move the shift that pseType 2 and 3 generate.
_OPTIONS_V2 = f"const aclIntArray *qStartIdx, const aclIntArray *kvStartIdx, {_OPTIONS}, int64_t pseType"
_OUTPUTS = "aclTensor *softmaxMaxOut, aclTensor *softmaxSumOut, aclTensor *softmaxOutOut, aclTensor *attentionOut"
_GRAD_OUTPUTS = "aclTensor *dqOut, aclTensor *dkOut, aclTensor *dvOut, aclTensor *dpseOut"

for _version, _options in (("", _OPTIONS), ("V2", _OPTIONS_V2)):
    _register(f"FlashAttentionScore{_version}", _forward, _INPUTS, _options, _OUTPUTS)
    _register(f"FlashAttentionVarLenScore{_version}", _forward, _INPUTS, _ENDS, _options, _OUTPUTS)
    _register(f"FlashAttentionScoreGrad{_version}", _backward, _GRAD_INPUTS, _options, _GRAD_OUTPUTS)
    _register(f"FlashAttentionUnpaddingScoreGrad{_version}", _backward, _GRAD_INPUTS, _ENDS, _options, _GRAD_OUTPUTS)
