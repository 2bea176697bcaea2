"""One matrix product for each group of rows, as the experts of a mixture need."""

from typing import Any

import numpy as np

from .._stand_in import stand_in
from ._formula import Array, choose, given, put, refuse, wide

_LISTS = ", ".join(
    f"const aclTensorList *{name}" for name in "x weight bias scale offset antiquantScale antiquantOffset".split()
)


def _spans(ends: Any, total: int) -> list[slice]:
    ends = [int(end) for end in ends]
    if sorted([0, *ends, total]) != [0, *ends, total]:
        raise ValueError(f"the groups' ends {ends} must rise to at most {total}")
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def _groups(tensors: list[Array]) -> list[Array]:
    """The groups come as a list, or stacked in one tensor."""
    return list(tensors[0]) if len(tensors) == 1 and tensors[0].ndim == 3 else tensors


def _multiply(
    xs: list[Array], weights: list[Array], biases: list[Array], ends: Any, split: int, axis: int, outs: list[Array]
) -> None:
    joined = choose("splitItem", split, {0: False, 1: False, 2: True, 3: True})
    cut = choose("groupType", axis, {-1: None, 0: "rows", 2: "inner"})
    if cut == "inner":
        refuse(groupType_2_with_several_inputs=len(xs) > 1 or len(weights) > 1)
        spans = _spans(ends, xs[0].shape[1])
        xs, weights = [xs[0][:, span] for span in spans], [weights[0][span] for span in spans]
    elif cut == "rows":
        weights = _groups(weights)
        if len(xs) == 1 and given(ends):
            xs = [xs[0][span] for span in _spans(ends, len(xs[0]))]
    products = [wide(x) @ wide(weight) for x, weight in zip(xs, weights, strict=True)]
    if given(biases):
        rows = [row for bias in biases for row in np.atleast_2d(wide(bias))]
        products = [product + row for product, row in zip(products, rows, strict=True)]
    if not joined:
        for out, product in zip(outs, products, strict=True):
            put(out, product)
    elif cut == "inner":
        put(outs[0], np.stack(products))
    else:  # rows after the last group are not written
        whole = np.concatenate(products)
        outs[0][: len(whole)] = whole


@stand_in(
    f"aclnnGroupedMatmulV2({_LISTS}, const aclIntArray *groupList, int64_t splitItem, int64_t groupType,"
    " aclTensorList *y)"
)
@stand_in(
    f"aclnnGroupedMatmulV3({_LISTS}, const aclTensor *groupList, int64_t splitItem, int64_t groupType,"
    " aclTensorList *y)"
)
def grouped_matmul(xs: list[Array], weights: list[Array], biases: list[Array], *rest: Any) -> None:
    *quantisation, ends, split, axis, outs = rest
    refuse(quantisation=given(quantisation))
    _multiply(xs, weights, biases, ends, split, axis, outs)


@stand_in(
    f"aclnnGroupedMatmulV4({_LISTS}, const aclTensorList *perTokenScale, const aclTensor *groupList,"
    " const aclTensorList *activationInput, const aclTensorList *activationQuantScale,"
    " const aclTensorList *activationQuantOffset, int64_t splitItem, int64_t groupType, int64_t groupListType,"
    " int64_t actType, aclTensorList *out, aclTensorList *activationFeatureOut, aclTensorList *dynQuantScaleOut)"
)
def grouped_matmul_v4(xs: list[Array], weights: list[Array], biases: list[Array], *rest: Any) -> None:
    quantisation, groups, activation, (split, axis, list_type, act_type, outs) = (
        rest[:5],
        rest[5],
        rest[6:9],
        rest[9:14],
    )
    refuse(quantisation=given(quantisation), an_activation=act_type or given(activation))
    are_counts = choose("groupListType", list_type, {0: False, 1: True})
    _multiply(xs, weights, biases, np.cumsum(groups) if are_counts and given(groups) else groups, split, axis, outs)
