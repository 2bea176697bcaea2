"""MoE permute and unpermute, their expert-parallel forms, and the four gradients."""

from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

from tests_st.harness.arrays import FLOATS
from tests_st.harness.table import BadContent, ExampleNames, Operator, Random, Refusal, Sample

# References. Slot t * K + k is choice k of token t, and sorted_indices holds each slot's sorted row.


def sorted_rows(indices):
    return np.argsort(np.argsort(indices.ravel(), kind="stable"))


def to_rows(per_slot, sorted_indices, row_range):
    return per_slot[np.argsort(sorted_indices)[slice(*row_range)]]


def to_slots(rows, sorted_indices, row_range, num_topk):
    """[T, K, ...], with zeros for the slots outside the window."""
    every_row = np.zeros((len(sorted_indices), *rows.shape[1:]))
    every_row[slice(*row_range)] = rows
    return every_row[sorted_indices].reshape(len(sorted_indices) // num_topk, num_topk, *rows.shape[1:])


def permute_with_ep(tokens, indices, probs=None, *, row_range, padded_mode=False):
    rows = sorted_rows(indices)
    per_slot = tokens.repeat(indices.shape[1] if indices.ndim == 2 else 1, axis=0)
    return to_rows(per_slot, rows, row_range), rows, None if probs is None else to_rows(probs.ravel(), rows, row_range)


def permute_with_ep_grad(permuted_grad, sorted_indices, permuted_probs_grad=None, *, num_topk, row_range, **_):
    routing = sorted_indices, row_range, num_topk
    d_probs = None if permuted_probs_grad is None else to_slots(permuted_probs_grad, *routing)
    return to_slots(permuted_grad, *routing).sum(1), d_probs


def unpermute_with_ep(permuted_tokens, sorted_indices, probs=None, *, num_topk, row_range, **_):
    slots = to_slots(permuted_tokens, sorted_indices, row_range, num_topk)
    return slots.sum(1) if probs is None else np.einsum("tk,tkh->th", probs, slots)


def unpermute_with_ep_grad(unpermuted_grad, sorted_indices, permuted_tokens, probs=None, *, num_topk, row_range, **_):
    per_slot = unpermuted_grad.repeat(num_topk, axis=0)
    if probs is None:
        return to_rows(per_slot, sorted_indices, row_range), None
    d_probs = np.einsum("th,tkh->tk", unpermuted_grad, to_slots(permuted_tokens, sorted_indices, row_range, num_topk))
    return to_rows(per_slot * probs.reshape(-1, 1), sorted_indices, row_range), d_probs


def permute(tokens, indices, num_out_tokens=None, **_):
    return permute_with_ep(tokens, indices, row_range=(0, num_out_tokens or None))[:2]


def permute_grad(permuted_grad, sorted_indices, num_topk=1, **_):
    return to_slots(permuted_grad, sorted_indices, (0, len(permuted_grad)), num_topk).sum(1)


def leading_window(permuted_tokens, probs):
    return {"num_topk": 1 if probs is None else probs.shape[1], "row_range": (0, len(permuted_tokens))}


def unpermute(permuted_tokens, sorted_indices, probs=None, **_):
    return unpermute_with_ep(permuted_tokens, sorted_indices, probs, **leading_window(permuted_tokens, probs))


def unpermute_grad(permuted_tokens, unpermuted_grad, sorted_indices, probs=None, **_):
    window = leading_window(permuted_tokens, probs)
    return unpermute_with_ep_grad(unpermuted_grad, sorted_indices, permuted_tokens, probs, **window)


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
    def slots(self):
        return self.tokens * self.topk

    @property
    def row_range(self):
        return self.window or (0, self.slots)

    @property
    def rows(self):
        return self.row_range[1] - self.row_range[0]

    @property
    def indices(self):
        rng = np.random.default_rng([self.tokens, self.topk, self.hidden])
        return rng.integers(0, self.experts, (self.tokens, self.topk)).astype(self.index_dtype)

    @property
    def sorted_indices(self):
        return sorted_rows(self.indices).astype(np.int32)

    @property
    def unpermuted(self):
        return Random(self.tokens, self.hidden)

    @property
    def permuted(self):
        return Random(self.rows, self.hidden)

    @property
    def probs(self):
        return self.optional(probs=Random(self.tokens, self.topk, dtype=self.probs_dtype))

    @property
    def ep_settings(self):
        return {"num_topk": self.topk, "row_range": self.row_range}

    def optional(self, **arguments):
        return arguments if self.with_probs else {}

    def permute(self):
        sample = Sample(tokens=self.unpermuted, indices=self.indices)
        return sample.but(num_out_tokens=self.rows or -self.slots) if self.window else sample

    def permute_grad(self):
        return Sample(permuted_grad=self.permuted, sorted_indices=self.sorted_indices, num_topk=self.topk)

    def unpermute(self):
        return Sample(permuted_tokens=self.permuted, sorted_indices=self.sorted_indices, **self.probs)

    def unpermute_grad(self):
        grad = self.unpermuted if self.with_probs else Random(self.slots, self.hidden)
        return Sample(
            permuted_tokens=self.permuted, unpermuted_grad=grad, sorted_indices=self.sorted_indices, **self.probs
        )

    def permute_with_ep(self):
        probs = self.optional(probs=Random(self.tokens, self.topk))
        return Sample(tokens=self.unpermuted, indices=self.indices, **probs, row_range=self.row_range)

    def permute_with_ep_grad(self):
        probs = self.optional(permuted_probs_grad=Random(self.rows))
        return Sample(permuted_grad=self.permuted, sorted_indices=self.sorted_indices, **probs, **self.ep_settings)

    def unpermute_with_ep(self):
        return self.unpermute().but(**self.ep_settings)

    def unpermute_with_ep_grad(self):
        return Sample(
            unpermuted_grad=self.unpermuted,
            sorted_indices=self.sorted_indices,
            permuted_tokens=self.permuted,
            **self.probs,
            **self.ep_settings,
        )


TYPICAL = Routing(4, 2, 3, (1, 6))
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


@st.composite
def routings(draw):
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


def int32(*shape):
    return np.zeros(shape, np.int32)


def refuse(argument, types=(), values=()):
    spoiled = [(TypeError, value) for value in types] + [(ValueError, value) for value in values]
    return [Refusal(error, **{argument: value}) for error, value in spoiled]


def bad_rows(argument, rows, *wrong_shapes):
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


def bad_contents(make):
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


def operator(make, aclnn, *, example_names, example_outputs, more_samples=(), **columns):
    return Operator(
        name=f"moe_token_{make.__name__}",
        typical=make(TYPICAL),
        samples=[*map(make, ROUTINGS), *(make(TYPICAL).but(**changes) for changes in more_samples)],
        empty_samples=list(map(make, EMPTY_ROUTINGS)),
        large_samples=list(map(make, LARGE_ROUTINGS)),
        series=[list(map(make, series)) for series in SERIES],
        strategy=routings().map(make),
        bad_contents=bad_contents(make),
        aclnn=aclnn,
        examples=ExampleNames(aclnn, {**EXAMPLE_NAMES, **example_names}, example_outputs),
        **columns,
    )


NUMPY_SETTINGS = {"num_topk": np.int32(2), "row_range": (np.int64(1), np.int64(6))}

OPERATORS = [
    operator(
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
        cell="MoeTokenPermute",
        example_names={"num_out_tokens": "numOutTokens"},
        example_outputs=("permuteTokensOut", "sortedIndicesOut"),
    ),
    operator(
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
    operator(
        Routing.unpermute,
        "aclnnMoeTokenUnpermute",
        signature="(permuted_tokens, sorted_indices, probs=None, padded_mode=False, restore_shape=None)",
        reference=unpermute,
        streamed_samples=[STREAMED_ROUTING.unpermute()],
        output_dtypes=("permuted_tokens",),
        differentiable=("permuted_tokens", "probs"),
        more_samples=[{"probs": None, "padded_mode": False, "restore_shape": None}],
        refusals=[*bad_rows("permuted_tokens", 5, (9, 3)), *SORTED_INDICES, *PROBS, *PADDED, *RESTORE_SHAPE],
        cell="MoeTokenUnpermute",
        example_names={"permuted_tokens": "permutedTokens", "restore_shape": "restoreShapeOptional"},
        example_outputs=("out",),
    ),
    operator(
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
    operator(
        Routing.permute_with_ep,
        "aclnnMoeTokenPermuteWithEp",
        signature="(tokens, indices, probs=None, *, row_range, padded_mode=False)",
        reference=permute_with_ep,
        output_dtypes=("tokens", "int32", "probs"),
        differentiable=("tokens", "probs"),
        more_samples=[
            {"row_range": [1, 6]},
            {"row_range": NUMPY_SETTINGS["row_range"]},
            {"indices": np.array([2, 0, 2, 1], np.int32), "probs": Random(4), "row_range": (1, 3)},
        ],
        refusals=[
            *bad_rows("tokens", 4),
            *INDICES,
            *PROBS,
            *refuse("probs", [Random(4, 2, dtype="float16")]),
            *ROW_RANGE,
            *PADDED,
        ],
        example_names={"row_range": "rangeOptional"},
        example_outputs=("permuteTokensOut", "sortedIndicesOut", "permuteProbsOut"),
    ),
    operator(
        Routing.permute_with_ep_grad,
        "aclnnMoeTokenPermuteWithEpGrad",
        signature=(
            "(permuted_grad, sorted_indices, permuted_probs_grad=None, *, num_topk, row_range, padded_mode=False)"
        ),
        reference=permute_with_ep_grad,
        output_dtypes=("permuted_grad", "permuted_probs_grad"),
        differentiable=("permuted_grad", "permuted_probs_grad"),
        more_samples=[NUMPY_SETTINGS],
        refusals=[
            *bad_rows("permuted_grad", 5, (4, 3), (8, 3)),
            *refuse("permuted_probs_grad", [Random(5, dtype="float16")], [Random(4), Random(5, 1)]),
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
    operator(
        Routing.unpermute_with_ep,
        "aclnnMoeTokenUnpermuteWithEp",
        signature="(permuted_tokens, sorted_indices, probs=None, *, num_topk, row_range, padded_mode=False)",
        reference=unpermute_with_ep,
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
    operator(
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
