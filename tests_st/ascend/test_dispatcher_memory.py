"""With many experts there are far more slots than rows, and no tensor may grow with slots times the hidden size."""

import math

import mindspore as ms
import numpy as np
import pytest

from ms_ops.nn import MoeDispatcher
from tests_st.ascend_sim.calls import recording
from tests_st.features.table import compiled

TOKENS, HIDDEN = 16, 512


def sizes(value):
    """The number of elements of every tensor in a logged argument."""
    if isinstance(value, dict) and "shape" in value:
        yield math.prod(value["shape"])
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from sizes(member)


def largest_tensor(function, *arguments):
    with recording() as log:
        function(*arguments)
    return max(size for call in log for size in sizes(call.arguments))


@pytest.mark.parametrize("mode", ["pynative", "jit"])
@pytest.mark.parametrize(
    ("experts", "as_map", "settings"),
    [
        (256, True, {}),
        (600, True, {}),  # above the kernels' top-k
        (256, True, {"capacity": 1}),
        (256, True, {"local_experts": (8, 40)}),
        (256, False, {"capacity": 2, "local_experts": (8, 12)}),
    ],
    ids=str,
)
def test_no_tensor_outgrows_the_tokens_rows_and_routing(experts, as_map, settings, mode):
    ids = np.random.default_rng(0).permuted(np.tile(np.arange(experts), (TOKENS, 1)), axis=1)[:, : 2 if as_map else 8]
    routing = ms.Tensor((ids[:, :, None] == np.arange(experts)).any(1) if as_map else ids)
    dispatcher, tokens = MoeDispatcher(experts, **settings), ms.Tensor(np.ones((TOKENS, HIDDEN), np.float32))

    def round_trip(tokens, probs, routing):
        rows, _, routed = dispatcher.dispatch(tokens, routing)
        return dispatcher.combine(rows, routed, probs)

    step, probs = compiled(ms.value_and_grad(round_trip, (0, 1)), mode), ms.Tensor(np.ones(routing.shape, np.float32))
    allowed = 2 * max(tokens.size, dispatcher.dispatch(tokens, routing)[0].size, routing.size)
    assert largest_tensor(step, tokens, probs, routing) <= allowed


def test_control_a_padded_tensor_is_seen():
    rows = ms.Tensor(np.ones((2, HIDDEN), np.float32))
    assert largest_tensor(ms.mint.nn.functional.pad, rows, (0, 0, 0, 98)) == 100 * HIDDEN
