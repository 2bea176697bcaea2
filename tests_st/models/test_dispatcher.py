"""`MoeDispatcher` against a loop over the tokens."""

import copy
import pickle

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

from ms_ops.nn import MoeDispatcher
from tests_st.harness import running
from tests_st.harness.arrays import assert_close, cast, draw, to_array, to_tensor, widen
from tests_st.harness.jobs import Gradient
from tests_st.harness.launching import python
from tests_st.harness.running import context_for
from tests_st.models.dispatching import (
    DROPS_AND_PADDING,
    EXPERTS,
    HIDDEN,
    IDS,
    ROUTINGS,
    SETTINGS,
    both_ways,
    placement,
)


def check(routing, settings, dtype="float32", mode="pynative", expect=placement):
    places, row_count, counts = expect(routing, **settings)
    random = np.random.default_rng(0)
    shapes = [(len(routing), HIDDEN), routing.shape, (row_count, HIDDEN), (row_count, HIDDEN), (len(routing), HIDDEN)]
    arrays = [draw(random, shape, dtype) for shape in shapes]
    tokens, probs, results, d_rows, d_combined = map(widen, arrays)
    probs = probs if probs.ndim == 2 else probs[:, None]

    rows, combined, plain, kept = 0 * results, 0 * tokens, 0 * tokens, np.zeros(probs.shape, bool)
    d_tokens, d_results, d_probs = 0 * tokens, 0 * results, 0 * probs
    for row, token, choice in places:
        rows[row], kept[token, choice] = tokens[token], True
        combined[token] += probs[token, choice] * results[row]
        plain[token] += results[row]
        d_tokens[token] += d_rows[row]
        d_results[row] = probs[token, choice] * d_combined[token]
        d_probs[token, choice] = results[row] @ d_combined[token]

    dispatcher, gradient = MoeDispatcher(EXPERTS, **settings), ops.GradOperation(get_all=True, sens_param=True)

    def both(tokens, probs, results, routing):
        rows, _, routed = dispatcher.dispatch(tokens, routing)
        return rows, dispatcher.combine(results, routed, probs)

    def values(tokens, probs, results, routing):
        rows, counts, routed = dispatcher.dispatch(tokens, routing)
        return rows, dispatcher.combine(results, routed, probs), dispatcher.combine(results, routed), counts, routed[1]

    def gradients(tokens, probs, results, routing, d_rows, d_combined):
        return gradient(both)(tokens, probs, results, routing, (d_rows, d_combined))[:3]

    def gradients_of_dynamic_rows(tokens, probs, results, routing, d_rows, d_combined):
        return ms.grad(weighted, (0, 1, 2))(tokens, probs, results, routing, d_rows, d_combined)

    def weighted(tokens, probs, results, routing, d_rows, d_combined):
        rows, combined = both(tokens, probs, results, routing)
        return rows * d_rows, combined * d_combined

    wrap = ms.jit if mode == "jit" else lambda function: function
    backward = gradients_of_dynamic_rows if mode == "jit" and not settings.get("capacity") else gradients
    inputs = [*map(to_tensor, arrays[:3]), to_tensor(routing)]
    with context_for(mode):
        *floats, actual_counts, actual_kept = map(to_array, wrap(values)(*inputs))
        floats += map(to_array, wrap(backward)(*inputs, *map(to_tensor, arrays[3:])))
    assert actual_counts.tolist() == counts
    assert actual_kept.tolist() == kept.reshape(routing.shape).tolist()
    expected = [rows, combined, plain, d_tokens, d_probs.reshape(routing.shape), d_results]
    for index, pair in enumerate(zip(floats, expected, strict=True)):
        assert_close(*pair, dtype, label=f"result {index}")


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("routing", ROUTINGS)
def test_eager(routing, settings):
    for dtype in ("float32", "float16", "bfloat16"):
        check(ROUTINGS[routing], SETTINGS[settings], dtype)


@pytest.mark.parametrize(
    ("routing", "settings", "dtype"),
    [("top-2", "local", "float32"), ("map", "capacity", "bfloat16"), ("top-1", "local capacity", "float16")],
)
def test_under_jit(routing, settings, dtype):
    check(ROUTINGS[routing], SETTINGS[settings], dtype, "jit")


def check_with_probs(routings, settings, dtype, probs_dtype, wrap=lambda function: function):
    """`row_probs`, and a loss that uses every result. Small integers and eighths keep all of it exact."""
    dispatcher = MoeDispatcher(EXPERTS, **settings)

    def loss(tokens, probs, routing):
        rows, counts, routed, row_probs = dispatcher.dispatch(tokens, routing, probs)
        squares = row_probs.astype(ms.float32) * row_probs.astype(ms.float32)
        return dispatcher.combine(rows, routed, probs), squares, rows, counts, routed[1], row_probs

    def differentiated(tokens, probs, routing):
        return loss(tokens, probs, routing)[:2]

    def step(tokens, probs, routing):
        return loss(tokens, probs, routing), ms.grad(differentiated, (0, 1))(tokens, probs, routing)

    step, random = wrap(step), np.random.default_rng(0)
    for routing in routings:
        tokens = random.integers(-2, 3, (len(routing), HIDDEN)).astype(float)
        probs = random.integers(1, 5, routing.shape if routing.ndim == 2 else (len(routing), 1)) / 8  # with ties
        places, row_count, counts = placement(routing, **settings, probs=probs)
        rows, row_probs, kept = np.zeros((row_count, HIDDEN)), np.zeros(row_count), np.zeros(probs.shape, bool)
        for row, token, choice in places:
            rows[row], row_probs[row], kept[token, choice] = tokens[token], probs[token, choice], True
        totals = (kept * probs).sum(1, keepdims=True)
        d_probs = (kept * (tokens.sum(1, keepdims=True) + 2 * probs)).reshape(routing.shape)
        expected = [totals * tokens, row_probs**2, rows, counts, kept.reshape(routing.shape), row_probs]
        floats = cast(tokens, dtype), cast(probs.reshape(routing.shape), probs_dtype)
        values, gradients = step(*map(to_tensor, (*floats, routing)))
        assert (values[2].dtype, values[5].dtype) == (getattr(ms, dtype), getattr(ms, probs_dtype))
        for got, wanted in zip([*values, *gradients], [*expected, totals + 0 * tokens, d_probs], strict=True):
            np.testing.assert_array_equal(to_array(got).astype(float), np.array(wanted, float), strict=True)


@pytest.mark.parametrize("settings", SETTINGS | DROPS_AND_PADDING)
def test_drops_padding_and_row_probs(settings):
    settings = (SETTINGS | DROPS_AND_PADDING)[settings]
    routings = [each for each in ROUTINGS.values() if each.dtype != bool or settings.get("drop") != "choice"]
    routings.append(np.random.default_rng(1).integers(-1, EXPERTS, (40, 3)))
    check_with_probs(routings, settings, "bfloat16", "float32")


@pytest.mark.parametrize("dtypes", [("float16", "float32"), ("float32", "bfloat16"), ("float16", "float16")], ids=str)
def test_row_probs_keep_their_dtype(dtypes):
    check_with_probs([IDS, ROUTINGS["top-2 map"]], {}, *dtypes)
    check_with_probs([IDS], DROPS_AND_PADDING["by weight"], *dtypes)


def test_row_probs_under_jit():
    check_with_probs([ROUTINGS["map"]], DROPS_AND_PADDING["aligned capacity"], "float32", "float32", ms.jit)


@pytest.mark.parametrize("settings", ["aligned", "by choice"])
def test_row_probs_in_a_dynamic_graph(settings):
    class Dynamic(nn.Cell):
        def __init__(self, step):
            super().__init__()
            self.step, columns = step, [(HIDDEN, ms.float32), (2, ms.float32), (2, ms.int32)]
            self.set_inputs(*(ms.Tensor(shape=[None, count], dtype=dtype) for count, dtype in columns))

        def construct(self, tokens, probs, routing):
            return self.step(tokens, probs, routing)

    routings = [IDS, ROUTINGS["nothing routed"], IDS[:0], IDS[:3]]
    with context_for("graph"):
        check_with_probs(routings, DROPS_AND_PADDING[settings], "float32", "float32", Dynamic)


def test_a_maps_rows_can_be_combined_in_a_graph_and_differentiated_twice():
    dispatcher, routing = MoeDispatcher(EXPERTS), ms.Tensor(ROUTINGS["top-2 map"])
    tokens, probs = ms.Tensor(np.arange(10.0).reshape(5, 2), ms.float32), ms.Tensor(np.ones((5, 4)), ms.float32)
    rows, _, routed = dispatcher.dispatch(tokens, routing)

    def combine(rows, sorted_indices, kept, probs):
        return dispatcher.combine(rows, (sorted_indices, kept), probs)

    def round_trip(tokens, probs):
        rows, _, routed = dispatcher.dispatch(tokens, routing)
        return dispatcher.combine(rows, routed, probs)

    np.testing.assert_array_equal(to_array(ms.jit(combine)(rows, *routed, probs)), 2 * to_array(tokens))
    mixed = ms.grad(ms.grad(round_trip, 0), 1)(tokens, probs)
    np.testing.assert_array_equal(to_array(mixed), 2 * ROUTINGS["top-2 map"])


@pytest.mark.parametrize("mode", ["pynative", "jit"])
def test_rows_without_width(mode):
    calls = [both_ways(IDS, SETTINGS[settings], hidden=0) for settings in ("capacity", "dropless")]
    running.check([*calls, Gradient(calls[0])], mode)


def test_forward_mode_through_a_dropless_round_trip():
    dispatcher, routing = MoeDispatcher(EXPERTS), ms.Tensor(IDS)

    def round_trip(tokens):
        rows, _, routed = dispatcher.dispatch(tokens, routing)
        return dispatcher.combine(rows, routed)

    tokens = np.arange(10, dtype=np.float32).reshape(5, 2)
    _, slope = ms.jvp(round_trip, ms.Tensor(tokens), ms.Tensor(tokens + 1))
    assert_close(to_array(slope), (IDS >= 0).sum(1, keepdims=True) * (tokens + 1.0), "float32")


TRACED = """
import mindspore as ms, ms_ops
ms.set_device({device!r})
dispatcher = ms_ops.nn.MoeDispatcher(2)

@ms.jit(capture_mode="trace")
def round_trip(tokens, routing):
    rows, _, routed = dispatcher.dispatch(tokens, routing)
    return dispatcher.combine(rows, routed)

tokens = ms.Tensor([[1.0], [2.0], [3.0]])
results = [round_trip(tokens, ms.Tensor(each)) for each in ([1, -1, 0], [0, 0, 1], [-1, 1, -1])]
print("results", [each.asnumpy().ravel().tolist() for each in results])
"""


def test_a_trace_follows_a_new_routing(device, tmp_path):
    """In a script, because MindSpore cannot trace under `python -m`."""
    (tmp_path / "traced.py").write_text(TRACED.format(device=device))
    run = python("traced.py", cwd=tmp_path)
    assert "results [[1.0, 0.0, 3.0], [1.0, 2.0, 3.0], [0.0, 2.0, 0.0]]" in run.stdout, run.stderr


def test_control_dropping_the_earlier_tokens_instead():
    def latest_first(routing, **settings):
        places, rows, counts = placement(routing[::-1], **settings)
        return [(row, len(routing) - 1 - token, choice) for row, token, choice in places], rows, counts

    with pytest.raises(AssertionError):
        check(IDS, SETTINGS["capacity"], expect=latest_first)


def test_field_case_minus_one_is_not_an_expert():
    dispatcher = MoeDispatcher(2)
    rows, _, routed = dispatcher.dispatch(ms.Tensor([[1.0], [2.0], [3.0]]), ms.Tensor([1, -1, 0]))
    assert rows.asnumpy().tolist() == [[3], [1]]
    assert dispatcher.combine(rows, routed).asnumpy().tolist() == [[1], [0], [3]]


def test_it_copies_and_pickles_and_has_no_parameters():
    original = MoeDispatcher(EXPERTS, 3).shard(((1, 2),))
    for cell in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        assert cell(ms.Tensor(np.ones((5, 2), np.float32)), ms.Tensor(IDS))[0].shape == (12, 2)
        assert not cell.parameters_dict()


@pytest.mark.parametrize(
    ("error", "argument", "settings"),
    [
        (ValueError, "num_experts", {"num_experts": 0}),
        (TypeError, "capacity", {"num_experts": 4, "capacity": 1.5}),
        (ValueError, "capacity", {"num_experts": 4, "capacity": 2**40}),
        (ValueError, "num_experts", {"num_experts": 2**31}),
        (ValueError, "local_experts", {"num_experts": 4, "local_experts": (2, 5)}),
        (ValueError, "local_experts", {"num_experts": 4, "local_experts": (2, 2)}),
        (ValueError, "drop", {"num_experts": 4, "capacity": 1, "drop": "random"}),
        (ValueError, "drop='probs' needs a capacity", {"num_experts": 4, "drop": "probs"}),
        (ValueError, "align", {"num_experts": 4, "align": 0}),
        (ValueError, "align", {"num_experts": 4, "align": 2**30}),
    ],
)
def test_bad_settings(error, argument, settings):
    with pytest.raises(error, match=f"MoeDispatcher.*{argument}"):
        MoeDispatcher(**settings)


@pytest.mark.parametrize("routing", [np.ones((5, 3), bool), np.ones(5, bool), IDS[:4], IDS[:, :0]])
def test_bad_shapes(routing):
    with pytest.raises(ValueError, match="MoeDispatcher.dispatch: .*routing"):
        MoeDispatcher(EXPERTS).dispatch(ms.Tensor(np.ones((5, 2), np.float32)), ms.Tensor(routing))


@pytest.mark.parametrize(
    ("drop", "routing", "probs", "problem"),
    [
        ("probs", IDS, None, "drop='probs' needs probs"),
        ("choice", ROUTINGS["map"], None, "drop='choice' needs expert ids"),
        ("position", IDS, np.ones((5, 3), np.float32), "probs"),
    ],
)
def test_a_call_that_does_not_fit_the_drop_or_the_routing(drop, routing, probs, problem):
    tokens, dispatcher = ms.Tensor(np.ones((5, 2), np.float32)), MoeDispatcher(EXPERTS, 2, None, False, drop=drop)
    with pytest.raises(ValueError, match=f"MoeDispatcher.dispatch: .*{problem}"):
        dispatcher.dispatch(tokens, ms.Tensor(routing), None if probs is None else ms.Tensor(probs))


@pytest.mark.cpu_only
@pytest.mark.parametrize("expert", [-2, EXPERTS, 2**31 - 1])
def test_an_id_that_is_no_expert_is_an_error(expert):
    with pytest.raises(RuntimeError, match=rf"routing must be in \[-1, 4\), got {expert}"):
        MoeDispatcher(EXPERTS).dispatch(ms.Tensor([[1.0]]), ms.Tensor([expert]))[0].asnumpy()
