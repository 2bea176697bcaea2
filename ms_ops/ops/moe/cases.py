"""MoE permute and unpermute in all their forms: references, samples, refusals and benchmarks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from ...library import FLOATS
from ...testing.cases import (
    BadContent,
    Benchmark,
    Draw,
    ExampleNames,
    Function,
    InTorch,
    MachineCheck,
    OperatorCases,
    Random,
    Refusal,
    Sample,
    uniform,
)
from .operators import moe_token_permute, moe_token_permute_grad, moe_token_unpermute, moe_token_unpermute_grad
from .with_ep import (
    moe_token_permute_with_ep,
    moe_token_permute_with_ep_grad,
    moe_token_unpermute_with_ep,
    moe_token_unpermute_with_ep_grad,
)

Outputs = tuple[np.ndarray | None, ...]


# References. Slot t * K + k is choice k of token t, and sorted_indices holds each slot's sorted row.


def sorted_rows(indices: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(indices.ravel(), kind="stable"))


def to_rows(per_slot: np.ndarray, sorted_indices: np.ndarray, row_range: tuple[int, int | None]) -> np.ndarray:
    return per_slot[np.argsort(sorted_indices)[slice(*row_range)]]


def to_slots(
    rows: np.ndarray, sorted_indices: np.ndarray, row_range: tuple[int, int | None], num_topk: int
) -> np.ndarray:
    """[T, K, ...], with zeros for the slots outside the window."""
    every_row = np.zeros((len(sorted_indices), *rows.shape[1:]))
    every_row[slice(*row_range)] = rows
    return every_row[sorted_indices].reshape(len(sorted_indices) // num_topk, num_topk, *rows.shape[1:])


def permute_with_ep(
    tokens: np.ndarray,
    indices: np.ndarray,
    probs: np.ndarray | None = None,
    *,
    row_range: tuple[int, int | None],
    padded_mode: bool = False,
) -> Outputs:
    rows = sorted_rows(indices)
    per_slot = tokens.repeat(indices.shape[1] if indices.ndim == 2 else 1, axis=0)
    return to_rows(per_slot, rows, row_range), rows, None if probs is None else to_rows(probs.ravel(), rows, row_range)


def permute_with_ep_grad(
    permuted_grad: np.ndarray,
    sorted_indices: np.ndarray,
    permuted_probs_grad: np.ndarray | None = None,
    *,
    num_topk: int,
    row_range: tuple[int, int | None],
    **_: object,
) -> Outputs:
    routing = sorted_indices, row_range, num_topk
    d_probs = None if permuted_probs_grad is None else to_slots(permuted_probs_grad, *routing)
    return to_slots(permuted_grad, *routing).sum(1), d_probs


def unpermute_with_ep(
    permuted_tokens: np.ndarray,
    sorted_indices: np.ndarray,
    probs: np.ndarray | None = None,
    *,
    num_topk: int,
    row_range: tuple[int, int | None],
    **_: object,
) -> np.ndarray:
    slots = to_slots(permuted_tokens, sorted_indices, row_range, num_topk)
    return slots.sum(1) if probs is None else np.einsum("tk,tkh->th", probs, slots)


def unpermute_with_ep_grad(
    unpermuted_grad: np.ndarray,
    sorted_indices: np.ndarray,
    permuted_tokens: np.ndarray,
    probs: np.ndarray | None = None,
    *,
    num_topk: int,
    row_range: tuple[int, int | None],
    **_: object,
) -> Outputs:
    per_slot = unpermuted_grad.repeat(num_topk, axis=0)
    if probs is None:
        return to_rows(per_slot, sorted_indices, row_range), None
    d_probs = np.einsum("th,tkh->tk", unpermuted_grad, to_slots(permuted_tokens, sorted_indices, row_range, num_topk))
    return to_rows(per_slot * probs.reshape(-1, 1), sorted_indices, row_range), d_probs


def permute(tokens: np.ndarray, indices: np.ndarray, num_out_tokens: int | None = None, **_: object) -> Outputs:
    return permute_with_ep(tokens, indices, row_range=(0, num_out_tokens or None))[:2]


def permute_grad(permuted_grad: np.ndarray, sorted_indices: np.ndarray, num_topk: int = 1, **_: object) -> np.ndarray:
    return to_slots(permuted_grad, sorted_indices, (0, len(permuted_grad)), num_topk).sum(1)


def choices(probs: np.ndarray | None) -> int:
    return 1 if probs is None else probs.shape[1]


def unpermute(
    permuted_tokens: np.ndarray, sorted_indices: np.ndarray, probs: np.ndarray | None = None, **_: object
) -> np.ndarray:
    window = (0, len(permuted_tokens))
    return unpermute_with_ep(permuted_tokens, sorted_indices, probs, num_topk=choices(probs), row_range=window)


def unpermute_grad(
    permuted_tokens: np.ndarray,
    unpermuted_grad: np.ndarray,
    sorted_indices: np.ndarray,
    probs: np.ndarray | None = None,
    **_: object,
) -> Outputs:
    window = (0, len(permuted_tokens))
    return unpermute_with_ep_grad(
        unpermuted_grad, sorted_indices, permuted_tokens, probs, num_topk=choices(probs), row_range=window
    )


# Samples. One routing gives a sample of each of the eight operators.


@dataclass(frozen=True)
class Routing:
    """The plain operators keep as many rows as the window holds, starting from row 0."""

    tokens: int
    topk: int
    hidden: int
    window: tuple[int, int] | None = None
    experts: int = 4
    index_dtype: str = "int32"
    with_probs: bool = True
    probs_dtype: str | None = None

    @property
    def slots(self) -> int:
        return self.tokens * self.topk

    @property
    def row_range(self) -> tuple[int, int]:
        return self.window or (0, self.slots)

    @property
    def rows(self) -> int:
        return self.row_range[1] - self.row_range[0]

    @property
    def indices(self) -> np.ndarray:
        rng = np.random.default_rng([self.tokens, self.topk, self.hidden])
        return rng.integers(0, self.experts, (self.tokens, self.topk)).astype(self.index_dtype)

    @property
    def sorted_indices(self) -> np.ndarray:
        return sorted_rows(self.indices).astype(np.int32)

    @property
    def unpermuted(self) -> Random:
        return Random(self.tokens, self.hidden)

    @property
    def permuted(self) -> Random:
        return Random(self.rows, self.hidden)

    @property
    def probs(self) -> dict[str, object]:
        return self.optional(probs=Random(self.tokens, self.topk, dtype=self.probs_dtype))

    @property
    def ep_settings(self) -> dict[str, object]:
        return {"num_topk": self.topk, "row_range": self.row_range}

    def optional(self, **arguments: object) -> dict[str, object]:
        return arguments if self.with_probs else {}

    def permute(self) -> Sample:
        sample = Sample(tokens=self.unpermuted, indices=self.indices)
        return sample.but(num_out_tokens=self.rows or -self.slots) if self.window else sample

    def permute_grad(self) -> Sample:
        return Sample(permuted_grad=self.permuted, sorted_indices=self.sorted_indices, num_topk=self.topk)

    def unpermute(self) -> Sample:
        return Sample(permuted_tokens=self.permuted, sorted_indices=self.sorted_indices, **self.probs)

    def unpermute_grad(self) -> Sample:
        grad = self.unpermuted if self.with_probs else Random(self.slots, self.hidden)
        return Sample(
            permuted_tokens=self.permuted, unpermuted_grad=grad, sorted_indices=self.sorted_indices, **self.probs
        )

    def permute_with_ep(self) -> Sample:
        probs = self.optional(probs=Random(self.tokens, self.topk))
        return Sample(tokens=self.unpermuted, indices=self.indices, **probs, row_range=self.row_range)

    def permute_with_ep_grad(self) -> Sample:
        probs = self.optional(permuted_probs_grad=Random(self.rows))
        return Sample(permuted_grad=self.permuted, sorted_indices=self.sorted_indices, **probs, **self.ep_settings)

    def unpermute_with_ep(self) -> Sample:
        return self.unpermute().but(**self.ep_settings)

    def unpermute_with_ep_grad(self) -> Sample:
        return Sample(
            unpermuted_grad=self.unpermuted,
            sorted_indices=self.sorted_indices,
            permuted_tokens=self.permuted,
            **self.probs,
            **self.ep_settings,
        )


TYPICAL = Routing(4, 2, 3, (1, 6))
ON_ANY_CHIP = Routing(3, 2, 8)
ROUTINGS = [
    Routing(3, 2, 4),
    Routing(3, 2, 4, with_probs=False),
    Routing(4, 3, 2, (2, 9), with_probs=False, index_dtype="int64"),
    Routing(5, 1, 3, (3, 5)),
    Routing(1, 1, 1),
    Routing(5, 2, 3, (0, 1), experts=1),
    *(Routing(3, 3, 2, (1, 8), probs_dtype=dtype) for dtype in FLOATS),
    Routing(40, 2, 5, experts=16_777_215),
    Routing(2, 513, 3, experts=600),
    *(Routing(7, 8, hidden, (5, 50), experts=64) for hidden in (15, 64, 131, 2051)),
]
EMPTY_ROUTINGS = [
    Routing(0, 2, 3),
    Routing(0, 2, 3, with_probs=False),
    Routing(3, 2, 0),
    *(Routing(3, 2, 4, (row, row)) for row in (0, 2, 6)),
    Routing(3, 2, 4, (2, 2), with_probs=False),
]
LARGE_ROUTINGS = [Routing(601, 4, 387, (101, 2300), experts=64), Routing(30011, 2, 4, experts=300, with_probs=False)]
STREAMED_ROUTING = Routing(1031, 8, 2048, experts=64)
SERIES = [
    [Routing(3, 2, 3), Routing(5, 2, 3), Routing(0, 2, 3), Routing(1, 2, 5)],
    [Routing(tokens, 2, 3, (1, 4), with_probs=False) for tokens in (3, 6, 2, 4)],
    [Routing(4, 2, 3, (1, 6)), Routing(4, 2, 3, (2, 4)), Routing(4, 2, 3, (3, 3)), Routing(5, 2, 3, (0, 10))],
]


def drawn_routing(draw: Draw, st: ModuleType) -> Routing:
    tokens, topk = draw(st.integers(0, 24)), draw(st.integers(1, 9))
    row = st.integers(0, tokens * topk)
    return Routing(
        tokens,
        topk,
        hidden=draw(st.integers(1, 150)),
        window=draw(st.none() | st.tuples(row, row).map(lambda ends: tuple(sorted(ends)))),
        experts=draw(st.sampled_from((1, 3, 64, 70_000))),
        index_dtype=draw(st.sampled_from(("int32", "int64"))),
        with_probs=draw(st.booleans()),
        probs_dtype=draw(st.sampled_from((None, *FLOATS))),
    )


# Bad input, by the argument that it spoils. The shapes are those of TYPICAL.


def int32(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.int32)


def refuse(argument: str, types: Sequence[object] = (), values: Sequence[object] = ()) -> list[Refusal]:
    spoiled = [(TypeError, value) for value in types] + [(ValueError, value) for value in values]
    return [Refusal(error, **{argument: value}) for error, value in spoiled]


def bad_rows(argument: str, rows: int, *wrong_shapes: tuple[int, ...]) -> list[Refusal]:
    shapes = [(rows,), (rows, 3, 1), *wrong_shapes]
    return refuse(argument, [Random(rows, 3, dtype="int32"), None], [Random(*shape) for shape in shapes])


PADDED = refuse("padded_mode", ["no"], [True])
RESTORE_SHAPE = refuse("restore_shape", values=[(4, 3)])
INDICES = refuse("indices", [Random(4, 2), int32(4, 2).astype(np.int16)], [int32(3, 2), int32(4, 2, 1), int32()])
SORTED_INDICES = refuse("sorted_indices", [np.arange(8), Random(8)], [TYPICAL.sorted_indices.reshape(4, 2)])
NUM_TOPK = refuse("num_topk", [True, 2.0, None], [0, -2, 3])
ROW_RANGE = refuse("row_range", [None, 5, (1.0, 6.0), (True, 6)], [(6, 1), (-1, 4), (4, 9), (1,), (1, 6, 7)])
PROBS = refuse("probs", [int32(4, 2)], [Random(8), Random(3, 2), Random(4, 3)])
HALF_GRAD = refuse("unpermuted_grad", [Random(4, 3, dtype="float16")])


def bad_contents(make: Callable[..., Sample]) -> list[BadContent]:
    sample = make(TYPICAL)
    if "indices" in sample.arguments:
        wide = make(replace(TYPICAL, index_dtype="int64"))
        return [
            BadContent(sample, "indices", -1),
            BadContent(sample, "indices", -77),
            BadContent(wide, "indices", -(2**40)),
        ]
    routing = Routing(40, 2, 3, (10, 70))
    repeated = next(int(row) for row in routing.sorted_indices if 20 < row < 60)
    return [BadContent(make(routing), "sorted_indices", value) for value in (-1, 80, 2**31 - 1, repeated)]


EXAMPLE_NAMES = {
    "tokens": "tokens",
    "indices": "indices",
    "sorted_indices": "sortedIndices",
    "probs": "probsOptional",
    "padded_mode": "paddedMode",
}


def cases_of(
    make: Callable[..., Sample],
    aclnn: str,
    *,
    example_names: dict[str, str],
    example_outputs: tuple[str, ...],
    more_samples: Sequence[Mapping[str, object]] = (),
    **columns: Any,
) -> OperatorCases:
    return OperatorCases(
        name=f"moe_token_{make.__name__}",
        typical=make(TYPICAL),
        samples=[*map(make, ROUTINGS), *(make(TYPICAL).but(**changes) for changes in more_samples)],
        empty_samples=list(map(make, EMPTY_ROUTINGS)),
        large_samples=list(map(make, LARGE_ROUTINGS)),
        series=[list(map(make, series)) for series in SERIES],
        drawn=lambda draw, st: make(drawn_routing(draw, st)),
        bad_contents=bad_contents(make),
        aclnn=aclnn,
        examples=ExampleNames(aclnn, {**EXAMPLE_NAMES, **example_names}, example_outputs),
        **columns,
    )


NUMPY_SETTINGS = {"num_topk": np.int32(2), "row_range": (np.int64(1), np.int64(6))}

OPERATORS = [
    cases_of(
        Routing.permute,
        "aclnnMoeTokenPermute",
        signature="(tokens, indices, num_out_tokens=None, padded_mode=False)",
        reference=permute,
        streamed_samples=[STREAMED_ROUTING.permute()],
        output_dtypes=("tokens", "int32"),
        differentiable=("tokens",),
        more_samples=[
            *({"num_out_tokens": count} for count in (None, 0, -3, 8, 100, np.int64(3))),
            {"indices": np.array([2, 0, 2, 1], np.int32), "num_out_tokens": None, "padded_mode": False},
        ],
        refusals=[*bad_rows("tokens", 4), *INDICES, *refuse("num_out_tokens", [True, 2.0, "3"]), *PADDED],
        machine_checks=[MachineCheck([ON_ANY_CHIP.permute()])],
        cell="MoeTokenPermute",
        example_names={"num_out_tokens": "numOutTokens"},
        example_outputs=("permuteTokensOut", "sortedIndicesOut"),
    ),
    cases_of(
        Routing.permute_grad,
        "aclnnMoeTokenPermuteGrad",
        signature="(permuted_grad, sorted_indices, num_topk=1, padded_mode=False)",
        reference=permute_grad,
        output_dtypes=("permuted_grad",),
        differentiable=("permuted_grad",),
        more_samples=[{"num_topk": np.int64(4)}],
        refusals=[*bad_rows("permuted_grad", 5, (9, 3)), *SORTED_INDICES, *NUM_TOPK, *PADDED],
        example_names={"permuted_grad": "permutedOutputGrad", "num_topk": "numTopk"},
        example_outputs=("out",),
    ),
    cases_of(
        Routing.unpermute,
        "aclnnMoeTokenUnpermute",
        signature="(permuted_tokens, sorted_indices, probs=None, padded_mode=False, restore_shape=None)",
        reference=unpermute,
        streamed_samples=[STREAMED_ROUTING.unpermute()],
        output_dtypes=("permuted_tokens",),
        differentiable=("permuted_tokens", "probs"),
        more_samples=[{"probs": None, "padded_mode": False, "restore_shape": None}],
        refusals=[*bad_rows("permuted_tokens", 5, (9, 3)), *SORTED_INDICES, *PROBS, *PADDED, *RESTORE_SHAPE],
        machine_checks=[MachineCheck([ON_ANY_CHIP.unpermute()])],
        cell="MoeTokenUnpermute",
        example_names={"permuted_tokens": "permutedTokens", "restore_shape": "restoreShapeOptional"},
        example_outputs=("out",),
    ),
    cases_of(
        Routing.unpermute_grad,
        "aclnnMoeTokenUnpermuteGrad",
        signature=(
            "(permuted_tokens, unpermuted_grad, sorted_indices, probs=None, padded_mode=False, restore_shape=None)"
        ),
        reference=unpermute_grad,
        streamed_samples=[STREAMED_ROUTING.unpermute_grad()],
        output_dtypes=("permuted_tokens", "probs"),
        differentiable=("permuted_tokens", "unpermuted_grad", "probs"),
        refusals=[
            *bad_rows("permuted_tokens", 5, (9, 3)),
            *bad_rows("unpermuted_grad", 4, (8, 3), (4, 2)),
            *HALF_GRAD,
            *SORTED_INDICES,
            *PROBS,
            *PADDED,
            *RESTORE_SHAPE,
        ],
        example_names={
            "permuted_tokens": "permuteTokensOptional",
            "unpermuted_grad": "unpermutedTokensGrad",
            "restore_shape": "restoreShapeOptional",
        },
        example_outputs=("permutedTokensGradOut", "probsGradOut"),
    ),
    cases_of(
        Routing.permute_with_ep,
        "aclnnMoeTokenPermuteWithEp",
        signature="(tokens, indices, probs=None, *, row_range, padded_mode=False)",
        reference=permute_with_ep,
        machine_checks=[MachineCheck([replace(ON_ANY_CHIP, window=(1, 5), with_probs=False).permute_with_ep()])],
        output_dtypes=("tokens", "int32", "probs"),
        differentiable=("tokens", "probs"),
        more_samples=[
            {"row_range": [1, 6]},
            {"probs": Random(4, 2, dtype="float32")},
            {"row_range": NUMPY_SETTINGS["row_range"]},
            {"indices": np.array([2, 0, 2, 1], np.int32), "probs": Random(4), "row_range": (1, 3)},
        ],
        refusals=[
            *bad_rows("tokens", 4),
            *INDICES,
            *PROBS,
            *ROW_RANGE,
            *PADDED,
        ],
        example_names={"row_range": "rangeOptional"},
        example_outputs=("permuteTokensOut", "sortedIndicesOut", "permuteProbsOut"),
    ),
    cases_of(
        Routing.permute_with_ep_grad,
        "aclnnMoeTokenPermuteWithEpGrad",
        signature=(
            "(permuted_grad, sorted_indices, permuted_probs_grad=None, *, num_topk, row_range, padded_mode=False)"
        ),
        reference=permute_with_ep_grad,
        output_dtypes=("permuted_grad", "permuted_probs_grad"),
        differentiable=("permuted_grad", "permuted_probs_grad"),
        more_samples=[NUMPY_SETTINGS, {"permuted_probs_grad": Random(5, dtype="float32")}],
        refusals=[
            *bad_rows("permuted_grad", 5, (4, 3), (8, 3)),
            *refuse("permuted_probs_grad", [int32(5)], [Random(4), Random(5, 1)]),
            *SORTED_INDICES,
            *NUM_TOPK,
            *ROW_RANGE,
            *PADDED,
        ],
        example_names={
            "permuted_grad": "permutedTokensOutputGrad",
            "permuted_probs_grad": "permutedProbsOutputGradOptional",
            "num_topk": "numTopk",
            "row_range": "rangeOptional",
        },
        example_outputs=("tokenGradOut", "probsGradOut"),
    ),
    cases_of(
        Routing.unpermute_with_ep,
        "aclnnMoeTokenUnpermuteWithEp",
        signature="(permuted_tokens, sorted_indices, probs=None, *, num_topk, row_range, padded_mode=False)",
        reference=unpermute_with_ep,
        machine_checks=[MachineCheck([replace(ON_ANY_CHIP, window=(1, 5)).unpermute_with_ep()])],
        output_dtypes=("permuted_tokens",),
        differentiable=("permuted_tokens", "probs"),
        more_samples=[NUMPY_SETTINGS],
        refusals=[
            *bad_rows("permuted_tokens", 5, (4, 3), (8, 3)),
            *SORTED_INDICES,
            *PROBS,
            *NUM_TOPK,
            Refusal(ValueError, num_topk=4),
            *ROW_RANGE,
            *PADDED,
        ],
        example_names={"permuted_tokens": "permutedTokens", "num_topk": "numTopk", "row_range": "rangeOptional"},
        example_outputs=("out",),
    ),
    cases_of(
        Routing.unpermute_with_ep_grad,
        "aclnnMoeTokenUnpermuteWithEpGrad",
        signature=(
            "(unpermuted_grad, sorted_indices, permuted_tokens, probs=None, *, num_topk, row_range, padded_mode=False)"
        ),
        reference=unpermute_with_ep_grad,
        output_dtypes=("permuted_tokens", "probs"),
        differentiable=("unpermuted_grad", "permuted_tokens", "probs"),
        more_samples=[NUMPY_SETTINGS],
        refusals=[
            *bad_rows("unpermuted_grad", 4, (8, 3), (4, 2)),
            *bad_rows("permuted_tokens", 5, (4, 3), (8, 3)),
            *HALF_GRAD,
            *SORTED_INDICES,
            *PROBS,
            *NUM_TOPK,
            Refusal(ValueError, num_topk=4),
            *ROW_RANGE,
            *PADDED,
        ],
        example_names={
            "unpermuted_grad": "unpermutedTokensGrad",
            "permuted_tokens": "permutedTokensOptional",
            "num_topk": "topkNum",
            "row_range": "rangeOptional",
        },
        example_outputs=("permutedTokensGradOut", "probsGradOut"),
    ),
]


# The benchmark. Routing is uniform. The WithEp forms get the first rank's window of the sorted rows.

TINY_BENCHMARK = {"tokens": 9, "hidden": 6, "top_k": 2, "experts": 4, "ranks": 2}

Formulations = dict[str, dict[str, Function]]


def argsort(values: Tensor) -> Tensor:
    return ops.Sort()(values.reshape(-1).astype(ms.float32))[1]


def composed(tokens: int, top_k: int, rows: int) -> Formulations:
    """Each operator from built-ins, on the first `rows` sorted rows."""

    def permute(x: Tensor, ids: Tensor) -> object:
        slots = argsort(ids)
        return ops.gather(x, slots[:rows] // top_k, 0), argsort(slots)

    def scatter_sum(grad: Tensor, row_of_slot: Tensor) -> Tensor:
        return ops.unsorted_segment_sum(grad, argsort(row_of_slot)[:rows] // top_k, tokens)

    def scatter_weighted(permuted: Tensor, row_of_slot: Tensor, probs: Tensor) -> Tensor:
        slots = argsort(row_of_slot)[:rows]
        return ops.unsorted_segment_sum(permuted * ops.gather(probs.reshape(-1, 1), slots, 0), slots // top_k, tokens)

    def gather_sum(grad: Tensor, row_of_slot: Tensor) -> Tensor:
        return ops.gather(grad, row_of_slot.reshape(tokens, top_k), 0).sum(1)

    def gather_matmul(permuted: Tensor, row_of_slot: Tensor, probs: Tensor) -> Tensor:
        by_token = ops.gather(permuted, row_of_slot.reshape(tokens, top_k), 0)
        return ops.bmm(probs.reshape(tokens, 1, top_k), by_token).reshape(tokens, -1)

    def unpermute_grad(permuted: Tensor, grad: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        slots = argsort(row_of_slot)[:rows]
        by_row = ops.gather(grad, slots // top_k, 0)
        d_probs = ops.unsorted_segment_sum((by_row * permuted).sum(1), slots, tokens * top_k)
        return by_row * ops.gather(probs.reshape(-1, 1), slots, 0), d_probs.reshape(tokens, top_k)

    found: Formulations = {
        "permute": {"gather": permute},
        "permute_grad": {"scatter": scatter_sum},
        "unpermute": {"scatter": scatter_weighted},
        "unpermute_grad": {"gather": unpermute_grad},
    }
    if rows == tokens * top_k:
        found["permute_grad"]["gather"] = gather_sum
        found["unpermute"]["matmul"] = gather_matmul
    return found


def fused(top_k: int) -> dict[str, Function]:
    def permute(x: Tensor, ids: Tensor) -> object:
        return moe_token_permute(x, ids)

    def permute_grad(grad: Tensor, row_of_slot: Tensor) -> object:
        return moe_token_permute_grad(grad, row_of_slot, top_k)

    def unpermute(permuted: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        return moe_token_unpermute(permuted, row_of_slot, probs)

    def unpermute_grad(permuted: Tensor, grad: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        return moe_token_unpermute_grad(permuted, grad, row_of_slot, probs)

    return {"permute": permute, "permute_grad": permute_grad, "unpermute": unpermute, "unpermute_grad": unpermute_grad}


def fused_with_ep(top_k: int, rows: int) -> dict[str, Function]:
    window = (0, rows)

    def permute(x: Tensor, ids: Tensor) -> object:
        return moe_token_permute_with_ep(x, ids, row_range=window)[:2]

    def permute_grad(grad: Tensor, row_of_slot: Tensor) -> object:
        return moe_token_permute_with_ep_grad(grad, row_of_slot, num_topk=top_k, row_range=window)[0]

    def unpermute(permuted: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        return moe_token_unpermute_with_ep(permuted, row_of_slot, probs, num_topk=top_k, row_range=window)

    def unpermute_grad(permuted: Tensor, grad: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        return moe_token_unpermute_with_ep_grad(grad, row_of_slot, permuted, probs, num_topk=top_k, row_range=window)

    return {"permute": permute, "permute_grad": permute_grad, "unpermute": unpermute, "unpermute_grad": unpermute_grad}


def window_benchmarks(
    ids: np.ndarray, hidden: int, rows: int, ours: dict[str, Function], form: str
) -> Iterator[Benchmark]:
    tokens, top_k = ids.shape
    slot_of_row = np.argsort(ids.ravel(), kind="stable")
    row_of_slot = np.argsort(slot_of_row).astype(np.int32)
    x, permuted = (tokens, hidden), (rows, hidden)
    # A token with no row in the window is written, as zeros, but never has to be read.
    read = len(np.unique(slot_of_row[:rows] // top_k))
    builtins = composed(tokens, top_k, rows)
    for name, inputs, floats, indices in (
        ("permute", lambda: (*uniform(x), ids), (read + rows) * hidden, 2 * ids.size),
        ("permute_grad", lambda: (*uniform(permuted), row_of_slot), (rows + tokens) * hidden, ids.size),
        (
            "unpermute",
            lambda: (*uniform(permuted), row_of_slot, *uniform(ids.shape)),
            (rows + tokens) * hidden + rows,
            ids.size,
        ),
        (
            "unpermute_grad",
            lambda: (*uniform(permuted, x), row_of_slot, *uniform(ids.shape)),
            (2 * rows + read) * hidden + rows + ids.size,
            ids.size,
        ),
    ):
        operator = "moe_" + name.replace("permute", "permute" + form)
        formulations = {"ms_ops": {"fused": ours[name]}, "mindspore": builtins[name]}
        size, recipe = f"{tokens}x{hidden}, {rows} rows", partial(in_torch, name, tokens, top_k, rows)
        yield Benchmark(operator, size, inputs, floats, formulations, recipe, indices_moved=indices)


def benchmarks(tokens: int, hidden: int, top_k: int, experts: int, ranks: int) -> Iterator[Benchmark]:
    if top_k > experts:
        raise ValueError(f"top_k ({top_k}) must not exceed experts ({experts})")
    ids = np.argsort(uniform((tokens, experts))[0])[:, :top_k].astype(np.int32)
    yield from window_benchmarks(ids, hidden, ids.size, fused(top_k), "")
    yield from window_benchmarks(ids, hidden, ids.size // ranks, fused_with_ep(top_k, ids.size // ranks), "_with_ep")


def in_torch(name: str, tokens: int, top_k: int, rows: int) -> InTorch:
    import torch

    everything = rows == tokens * top_k

    def invert(permutation: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(tokens * top_k, dtype=torch.int32)
        return torch.empty_like(positions).scatter_(0, permutation.long(), positions)

    def permute(x: torch.Tensor, ids: torch.Tensor) -> object:
        slots = ids.flatten().argsort(stable=True)
        return x.index_select(0, slots[:rows] // top_k), invert(slots)

    def bags(permuted: torch.Tensor, row_of_slot: torch.Tensor, probs: torch.Tensor | None = None) -> torch.Tensor:
        if everything:
            return torch.nn.functional.embedding_bag(
                row_of_slot.view(-1, top_k), permuted, mode="sum", per_sample_weights=probs
            )
        local = row_of_slot < rows
        counts = local.view(-1, top_k).sum(1)
        weights = None if probs is None else probs.flatten()[local]
        offsets = (counts.cumsum(0) - counts).int()
        return torch.nn.functional.embedding_bag(
            row_of_slot[local], permuted, offsets, mode="sum", per_sample_weights=weights
        )

    def unrolled(permuted: torch.Tensor, row_of_slot: torch.Tensor, probs: torch.Tensor | None = None) -> object:
        terms = []
        for choice, row in enumerate(row_of_slot.view(-1, top_k).unbind(1)):
            term = permuted[row] if everything else permuted[row.clamp_max(rows - 1)] * (row < rows)[:, None]
            terms.append(term if probs is None else term * probs[:, choice, None])
        return sum(terms[1:], terms[0])

    def unpermute_grad(
        permuted: torch.Tensor, grad: torch.Tensor, row_of_slot: torch.Tensor, probs: torch.Tensor
    ) -> object:
        slots = invert(row_of_slot)[:rows]
        by_row = grad.index_select(0, slots // top_k)
        d_probs = torch.zeros_like(probs).flatten().index_put_((slots,), (by_row * permuted).sum(1))
        return by_row.mul_(probs.view(-1, 1)[slots]), d_probs.view(-1, top_k)

    combine = InTorch({"embedding_bag": bags}, {"unrolled": unrolled})
    return {"permute": InTorch({"gather": permute}), "unpermute_grad": InTorch({"gather": unpermute_grad})}.get(
        name, combine
    )
