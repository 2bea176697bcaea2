"""`MoeDispatcher(ep_group=...)` against NumPy: which rows arrive, in which order, and what goes back."""

import functools

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor
from mindspore.communication import GlobalComm

from ms_ops.nn import MoeDispatcher
from tests_st.ascend_sim.calls import recording

OWN, HIDDEN, TOP_K = 2, 3, 2


def routings(kind, ranks):
    """Each rank's expert ids. The ranks have different numbers of tokens."""
    random = np.random.default_rng(0)
    ids = [random.random((3 + rank, OWN * ranks)).argsort(1)[:, :TOP_K].astype(np.int32) for rank in range(ranks)]
    if kind == "one rank receives all":
        return [np.zeros_like(each) + np.arange(TOP_K, dtype=np.int32) for each in ids]
    if kind == "a rank without tokens":
        return [ids[0][:0], *ids[1:]]
    if kind == "nothing is routed":
        return [np.full_like(each, -1) for each in ids]
    ids[-1][::2, 0] = -1
    return ids


def values(ids, rank):
    """Tokens and probs that tell which they are, and that bfloat16 holds exactly."""
    tokens = (1 + 8 * rank + np.arange(len(ids)))[:, None] * np.array([1, -1, 2], np.float32)
    return tokens.astype(np.float32), (1 + np.arange(ids.size, dtype=np.float32).reshape(ids.shape)) / 16 + 2**-12


def expected(all_ids, rank, capacity, align):
    """This rank's rows, their probs and counts, and which of its own choices are kept."""
    rows, probs, counts, kept = [], [], [], np.zeros(all_ids[rank].shape, bool)
    for expert in range(OWN * len(all_ids)):
        chosen = [(source, *at) for source, ids in enumerate(all_ids) for at in np.argwhere(ids == expert)[:capacity]]
        for source, token, choice in chosen:
            kept[token if source == rank else [], choice] = True
        if expert // OWN == rank:
            size = capacity * len(all_ids) if capacity else -(-len(chosen) // align) * align
            counts.append(len(chosen) if capacity else size)
            rows += [values(all_ids[source], source)[0][token] for source, token, _ in chosen]
            probs += [values(all_ids[source], source)[1][token, choice] for source, token, choice in chosen]
            rows += [np.zeros(HIDDEN)] * (size - len(chosen))
            probs += [0] * (size - len(chosen))
    return np.reshape(rows, (-1, HIDDEN)), np.array(probs), counts, kept


def as_map(ids, probs, experts):
    is_chosen = ids[..., None] == np.arange(experts)
    return is_chosen.any(1), (is_chosen * probs[..., None]).sum(1, dtype=np.float32)


def round_trips(rank, ranks, kinds, capacity=None, align=1, dtype=ms.float32, is_map=False, compiled=False):
    dispatcher = MoeDispatcher(OWN * ranks, capacity, ep_group=GlobalComm.WORLD_COMM_GROUP, align=align)

    def round_trip(tokens, routing, probs):
        """Each row is multiplied by its prob and by its rank's number plus 1."""
        rows, counts, routed, row_probs = dispatcher.dispatch(tokens, routing, probs)
        scaled = (rows.astype(ms.float32) * row_probs.reshape((rows.shape[0], 1)) * (rank + 1)).astype(rows.dtype)
        return dispatcher.combine(scaled, routed), rows, counts, row_probs

    step = ms.value_and_grad(round_trip, (0, 2), has_aux=True)
    step = ms.jit(step) if compiled else step
    results = []
    for kind in kinds:
        all_ids = routings(kind, ranks)
        (tokens, probs), ids = values(all_ids[rank], rank), all_ids[rank]
        given = as_map(ids, probs, OWN * ranks) if is_map else (ids, probs)
        outputs, gradients = step(Tensor(tokens, dtype), *map(Tensor, given))
        results.append((all_ids, [each.astype(ms.float32).asnumpy() for each in (*outputs, *gradients)]))

    for all_ids, (combined, rows, counts, row_probs, d_tokens, d_probs) in results:
        (tokens, probs), ids = values(all_ids[rank], rank), all_ids[rank]
        right_rows, right_probs, right_counts, kept = expected(all_ids, rank, capacity, align)
        np.testing.assert_array_equal(rows, right_rows)
        np.testing.assert_array_equal(row_probs, right_probs)
        assert counts.tolist() == right_counts
        factors, tolerance = kept * (ids // OWN + 1), 1e-6 if dtype == ms.float32 else 2e-2
        weights, right_d_probs = (factors * probs).sum(1, keepdims=True), factors * tokens.sum(1, keepdims=True)
        np.testing.assert_allclose(combined, weights * tokens, rtol=tolerance)
        np.testing.assert_allclose(d_tokens, weights * np.ones_like(tokens), rtol=tolerance)
        right_d_probs = as_map(ids, right_d_probs, OWN * ranks)[1] if is_map else right_d_probs
        np.testing.assert_allclose(d_probs, right_d_probs, rtol=tolerance)


def a_wrong_order_is_noticed(rank, ranks):
    right = expected
    with pytest.MonkeyPatch.context() as patch, pytest.raises(AssertionError):
        patch.setitem(globals(), "expected", lambda *given: (right(*given)[0][::-1], *right(*given)[1:]))
        round_trips(rank, ranks, ["mixed"])


def refusals(rank, ranks, compiled=False):
    """An agreed dispatcher comes first, so that one rank has seen its own settings before."""
    group, is_odd_one = GlobalComm.WORLD_COMM_GROUP, rank == ranks - 1

    def dispatch(experts, hidden=HIDDEN, **settings):
        dispatcher = MoeDispatcher(experts, ep_group=group, **settings)

        def rows(tokens, ids):
            return dispatcher.dispatch(tokens, ids)[0]

        return (ms.jit(rows) if compiled else rows)(ms.ops.ones((1, hidden)), Tensor([0])).asnumpy()

    if not compiled:
        dispatch(ranks)
        for odd, words in (({"align": 2}, "align=2"), ({"capacity": 3}, "capacity=3"), ({"hidden": 5}, "rows of 5")):
            with pytest.raises(ValueError, match=f"must agree.* rank {ranks - 1} has .*{words}"):
                dispatch(ranks, **odd if is_odd_one else {})
    with pytest.raises(ValueError, match=f"must agree, but rank 0 has num_experts={ranks},"):
        dispatch(ranks + is_odd_one)
    with pytest.raises(ValueError, match=f"{ranks + 1} experts do not divide among the {ranks} ranks"):
        dispatch(ranks + 1)


def only_rows_and_counts_travel(rank, ranks):
    dispatcher, all_ids = MoeDispatcher(OWN * ranks, ep_group=GlobalComm.WORLD_COMM_GROUP), routings("mixed", ranks)
    tokens, probs = map(Tensor, values(all_ids[rank], rank))

    def round_trip(tokens, probs):
        rows, _, routed = dispatcher.dispatch(tokens, Tensor(all_ids[rank]))
        return dispatcher.combine(rows, routed, probs)

    step = ms.grad(round_trip, (0, 1))
    step(tokens, probs)
    with recording() as calls:
        step(tokens, probs)
    leaving, arriving = (all_ids[rank] >= 0).sum(), sum((ids // OWN == rank).sum() for ids in all_ids)
    there_and_back = [("HcclAlltoAllV", rows * HIDDEN * 4) for rows in (leaving, arriving)]
    collectives = [(each.function, each.bytes) for each in calls if each.group]
    assert collectives == [("HcclAllGather", OWN * ranks * 4), *there_and_back * 2]


def checks(device):
    kinds = ["mixed", "one rank receives all", "nothing is routed"]
    eager = functools.partial(round_trips, kinds=[*kinds, "a rank without tokens"])
    found = {
        "dropless": eager,
        "a capacity": functools.partial(eager, capacity=2),
        "aligned bfloat16": functools.partial(eager, align=4, dtype=ms.bfloat16),
        "a boolean map": functools.partial(eager, is_map=True),
        "a wrong order is noticed": a_wrong_order_is_noticed,
        "refusals": refusals,
    }
    on_cards = {
        "only rows and counts travel": only_rows_and_counts_travel,
        "aligned, under jit": functools.partial(round_trips, kinds=kinds, align=4, compiled=True),
        "refusals under jit": functools.partial(refusals, compiled=True),
    }
    return found | (on_cards if device == "Ascend" else {})
