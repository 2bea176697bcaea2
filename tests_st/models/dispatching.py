"""`MoeDispatcher` as a table."""

import math
from dataclasses import replace

import numpy as np
from mindspore import nn

from ms_ops.nn import MoeDispatcher
from ms_ops.testing.cases import Random, Sample
from tests_st.cases import BY_NAME
from tests_st.harness.jobs import Call

EXPERTS, HIDDEN = 4, 3
IDS = np.array([[3, 0], [0, -1], [-1, -1], [0, 3], [1, 0]], np.int32)  # nobody chooses expert 2
ROUTINGS = {
    "top-2": IDS,
    "top-1": IDS[:, 0].astype(np.int64),
    "map": (IDS[:, :, None] == np.arange(EXPERTS)).any(1),
    "top-2 map": (np.array([[3, 0], [0, 1], [1, 3], [0, 3], [1, 0]])[:, :, None] == np.arange(EXPERTS)).any(1),
    "no tokens": IDS[:0],
    "nothing routed": np.full((2, 2), -1, np.int32),
}
SETTINGS = {
    "dropless": {"capacity": None},
    "capacity": {"capacity": 3},
    "local": {"local_experts": (1, 4)},
    "local capacity": {"capacity": 1, "local_experts": (0, 2)},
}
DROPS_AND_PADDING = {
    "by weight": {"capacity": 2, "drop": "probs"},
    "by choice": {"capacity": 2, "drop": "choice"},
    "aligned": {"align": 3},
    "local aligned": {"align": 2, "local_experts": (1, 4)},
    "aligned capacity": {"capacity": 3, "align": 2, "drop": "probs", "local_experts": (0, 2)},
}


def placement(routing, capacity=None, local_experts=(0, EXPERTS), drop="position", align=1, probs=None):
    """(row, token, choice) of every choice that is kept, the number of rows, and the tokens per expert."""
    table = routing if routing.ndim == 2 else routing[:, None]
    ids = np.where(table, np.arange(EXPERTS), -1) if table.dtype == bool else table
    turn = {"position": lambda at: 0, "choice": lambda at: at[1], "probs": lambda at: -probs[at]}[drop]
    places, counts, row = [], [], 0
    for expert in range(*local_experts):
        choices = sorted(sorted(map(tuple, np.argwhere(ids == expert)), key=turn)[:capacity])
        places += [(row + place, token, choice) for place, (token, choice) in enumerate(choices)]
        counts.append(math.ceil(len(choices) / align) * align)
        row += math.ceil(capacity / align) * align if capacity else counts[-1]
    return places, row, counts


class BothWays(nn.Cell):
    """Dispatches `tokens`, and combines `results`, which stand for what the experts made of the rows."""

    def __init__(self, **settings):
        super().__init__()
        self.dispatcher = MoeDispatcher(EXPERTS, **settings)

    def construct(self, tokens, routing, results, probs):
        rows, counts, routed = self.dispatcher.dispatch(tokens, routing)
        return rows, counts, self.dispatcher.combine(results, routed, probs)


def reference(tokens, routing, results, probs, **settings):
    places, _, counts = placement(routing, **settings)
    rows, combined = np.zeros_like(results), np.zeros_like(tokens)
    for row, token, choice in places:
        rows[row] = tokens[token]
        combined[token] += np.atleast_1d(probs[token])[choice] * results[row]
    return rows, np.array(counts), combined


DISPATCHER = replace(
    BY_NAME["moe_token_permute"],
    name="MoeDispatcher",
    reference=reference,
    output_dtypes=("tokens", "int32", "results"),
    differentiable=("tokens", "results", "probs"),
)


def both_ways(routing, settings, dtype="float32", hidden=HIDDEN, probs_dtype=None):
    sample = Sample(
        tokens=Random(len(routing), hidden),
        routing=routing,
        results=Random(placement(routing, **settings)[1], hidden),
        probs=Random(*routing.shape, dtype=probs_dtype),
        **settings,
    )
    return Call(DISPATCHER, sample.filled(dtype), BothWays(**settings))
