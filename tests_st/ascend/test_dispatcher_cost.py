"""The launches of a dropless dispatch and combine, forward and backward, and the bytes that they write."""

import mindspore as ms
import numpy as np
import pytest

from ms_ops.nn import MoeDispatcher
from tests_st.ascend.cost import bytes_written, launches_of_a_step

# The widths of Qwen3-30B-A3B, with twice its experts. Every size that counts is in proportion to the tokens.
TOKENS, HIDDEN, EXPERTS, TOPK = 32, 2048, 256, 8
IDS = np.random.default_rng(0).permuted(np.tile(np.arange(EXPERTS, dtype=np.int32), (TOKENS, 1)), axis=1)[:, :TOPK]
MAP = (IDS[:, :, None] == np.arange(EXPERTS)).any(1)
UNEQUAL_MAP = MAP.copy()  # with as many rows, so that their number does not give it away
UNEQUAL_MAP[0, IDS[0, 0]], UNEQUAL_MAP[1, MAP[1].argmin()] = False, True
ROUTINGS = {"ids": np.ascontiguousarray(IDS), "map": MAP, "unequal map": UNEQUAL_MAP}
MAP_FUNCTIONS = {f"aclnnMoeToken{way}WithRoutingMap{grad}" for way in ("Permute", "Unpermute") for grad in ("", "Grad")}


def launches_of(routing, mode):
    dispatcher = MoeDispatcher(EXPERTS)

    def round_trip(tokens, probs, routing):
        rows, _, routed = dispatcher.dispatch(tokens, routing)
        return dispatcher.combine(rows, routed, probs)

    tokens, probs = ms.Tensor(np.ones((TOKENS, HIDDEN)), ms.bfloat16), ms.Tensor(np.ones(routing.shape), ms.float32)
    return launches_of_a_step(round_trip, [tokens, probs], [ms.Tensor(routing)], tokens.copy(), mode)


@pytest.mark.parametrize(
    ("routing", "mode"), [*((name, "pynative") for name in ROUTINGS), ("ids", "jit"), ("map", "jit")]
)
def test_twelve_launches_and_two_and_a_half_times_the_rows(routing, mode):
    launches = launches_of(ROUTINGS[routing], mode)
    names, written = [call.function for call in launches], sum(map(bytes_written, launches))
    print(len(names), written / (IDS.size * HIDDEN * 2), names)
    assert len(names) <= 12, names
    assert 2.25 <= written / (IDS.size * HIDDEN * 2) <= 2.5  # The rows, the result and their gradients make 2.25.
    assert MAP_FUNCTIONS & set(names) == (MAP_FUNCTIONS if (routing, mode) == ("map", "pynative") else set())


@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize(("settings", "waits"), [({}, 1), ({"align": 4}, 1), ({"capacity": 2}, 0)], ids=str)
def test_the_host_reads_at_most_one_tensor(routing, settings, waits, monkeypatch):
    reads = []
    for name in ("asnumpy", "item", "tolist", "__bool__", "__int__"):
        method = getattr(ms.Tensor, name)
        monkeypatch.setattr(ms.Tensor, name, lambda tensor, method=method: reads.append(method) or method(tensor))
    dispatcher, routing = MoeDispatcher(EXPERTS, **settings), ROUTINGS[routing]
    probs = ms.Tensor(np.ones(routing.shape, np.float32))
    rows, _, routed, _ = dispatcher.dispatch(ms.Tensor(np.ones((TOKENS, 2), np.float32)), ms.Tensor(routing), probs)
    dispatcher.combine(rows, routed, probs)
    assert len(reads) == waits
