"""One matrix product for each group of rows, as the experts of a mixture need."""

import os
from typing import Any

import numpy as np

from .._stand_in import stand_in
from ._formula import Array, choose, given, put, refuse, wide

_LISTS = ", ".join(
    f"const aclTensorList *{name}" for name in "x weight bias scale offset antiquantScale antiquantOffset".split()
)
_MOST_GROUPS, _MOST_IN_A_ROW = 1024, 65535


def _check_limits(xs: list[Array], weights: list[Array], groups: Any, cut: str | None, outs: list[Array]) -> None:
    """A stand-in sees no strides. So it cannot check which factor is transposed, and limits both axes of a weight."""
    if isinstance(groups, np.ndarray) and groups.size:
        if groups.dtype != np.int64:
            raise TypeError(f"groupList must be int64, got {groups.dtype}")
        if len(groups) > _MOST_GROUPS:
            raise ValueError(f"groupList has more than {_MOST_GROUPS} groups")
    if len({each.dtype for each in (*xs, *weights, *outs)}) > 1 or xs[0].dtype not in (np.float16, np.float32):
        raise TypeError("without quantisation x, weight and the output must all be float16, bfloat16 or float32")
    widths = [x.shape[0 if cut == "inner" else -1] for x in xs] + [weight.shape[-1] for weight in weights]
    if max(widths) > _MOST_IN_A_ROW and not os.environ["ASCEND_SIM_SOC"].startswith("Ascend950"):
        raise ValueError(f"a row of x or weight has more than {_MOST_IN_A_ROW} elements")
    if cut != "inner" and any(x.shape[-1] == 0 for x in xs) and any(out.size for out in outs):
        raise ValueError("the summed axis may be empty only with groupType 2")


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
    _check_limits(xs, weights, ends, cut, outs)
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
    elif cut == "inner":  # an empty group gives zeros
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
    ends = np.cumsum(groups, dtype=groups.dtype) if are_counts and given(groups) else groups
    _multiply(xs, weights, biases, ends, split, axis, outs)
