"""Programs for two cards that do not fit the table of cases. Each takes the rank."""

from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

import ms_ops
from ms_ops.ops.moe.cases import Routing
from tests_st.ascend_sim.calls import recording
from tests_st.cases import BY_NAME
from tests_st.distributed.cases import TND, WASTEFUL_LAYOUT, WRONG_LAYOUT, expert_parallel, rope
from tests_st.distributed.network import Loss, Step, Trained, parallel_mode, parameter
from tests_st.harness.arrays import assert_close, to_array, to_tensor
from tests_st.harness.controls import wrong_values
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.running import check


def controls_are_caught(rank):
    trained = Trained([WRONG_LAYOUT, WASTEFUL_LAYOUT], rank)
    with wrong_values():
        trained.check(WRONG_LAYOUT)
    trained.check(WASTEFUL_LAYOUT)
    with pytest.raises(AssertionError, match="the collectives moved"):
        trained.check_collectives()


def split_head_is_refused_and_a_morph_compiles_afterwards(rank):
    with pytest.raises(ValueError, match=r"axis 2 \(head\) of x must be whole"):
        Trained([replace(WRONG_LAYOUT, form="tuples")], rank)
    cases = [rope("pair_tp", "- tp -", "- - -", 0, TND, form=form) for form in ("morph", "tuples")]
    trained = Trained(cases, rank)
    for case in cases:
        trained.check(case)
    trained.check_kernels()
    trained.check_collectives()


def data_parallel_leaves_each_rank_to_itself(rank):
    calls = [rope("pair", "dp - -", "dp - -", rank, TND).call, expert_parallel("pair_ep")[1].call]
    with parallel_mode("data_parallel"), recording() as log:
        check([*calls, *map(Gradient, calls)], "graph")
    ms.set_context(mode=ms.GRAPH_MODE)
    assert log and not [call for call in log if call.group]


def _check_gradients(gradient, results, sources):
    for at, result in zip(sources, results, strict=True):
        assert_close(to_array(result), gradient.expected[at], "float32", rounded_once=False)


def dynamic_batch(rank):
    cases = [rope("pair", "dp - - -", "(- - - -)", 0, ((batch, 2, 3, 4), (1, 1, 3, 4))) for batch in (2, 6)]
    cell, tables = cases[0].call.cell, cases[0].call.inputs[1:]

    def loss(tensors, x, weights):
        return (cell(x, tensors[0], tensors[1]) * weights).sum()

    step = Step(Loss(loss, list(map(parameter, tables))))
    batch = ms.Tensor(shape=[ms.Symbol(divisor=2), 2, 3, 4], dtype=ms.float32)
    with parallel_mode():
        step.set_inputs(batch, batch)
        results = [step(to_tensor(case.call.inputs[0]), to_tensor(case.cotangents[0])) for case in cases]
    for case, result in zip(cases, results, strict=True):
        _check_gradients(case.gradient, result, (1, 2))  # which do not depend on the tables' values


def variable_row_range(rank):
    operator, windows = BY_NAME["moe_token_unpermute_with_ep"], ((0, 5), (3, 8))
    arguments = Routing(4, 2, 3, windows[0]).unpermute_with_ep().filled("float32")
    gradients = [Gradient(Call(operator, arguments | {"row_range": window})) for window in windows]
    rows, sorted_indices, probs, weights = gradients[0].inputs

    def loss(tensors, weights, ends):
        # Auto-parallel compiles no `ms.mutable`, whatever uses it, so the variables come out of a tensor.
        window = int(ends[0]), int(ends[1])
        combined = ms_ops.moe_token_unpermute_with_ep(tensors[0], tensors[1], tensors[2], num_topk=2, row_range=window)
        return (combined * weights).sum()

    step = Step(Loss(loss, [parameter(rows), parameter(sorted_indices, False), parameter(probs)]))
    with parallel_mode():
        results = [step(to_tensor(weights), ms.Tensor(window)) for window in windows]
    for gradient, result in zip(gradients, results, strict=True):
        _check_gradients(gradient, result, (0, 1))


class _Accumulating(nn.Cell):
    def __init__(self, step):
        super().__init__(auto_prefix=False)
        self.step = step

    def construct(self, weights):
        first, second = self.step(weights, weights)
        return ms_ops.add_n((first, second, first)), first


def add_n_of_losses_and_of_gradients(rank):
    """The losses have rank 0. The gradients are shards, outside the network that MindSpore splits."""
    values = np.arange(24, dtype=np.float32).reshape(4, 6)
    for_first, for_second = (ops.Mul().shard(((1, 2),) * 2) for _ in range(2))

    def loss(tensors, weights, _):
        second = for_second(tensors[1], weights).sum()
        return ms_ops.add_n((for_first(tensors[0], weights).sum(), second, second))

    network = _Accumulating(Step(Loss(loss, [parameter(values), parameter(values)]))).set_train()
    with parallel_mode():
        total, first = map(to_array, network(to_tensor(values)))
    own = np.split(values, 2, axis=1)[rank]
    assert_close(first, own, "float32")
    assert_close(total, 4 * own, "float32")


class _Overwriting(nn.Cell):
    def __init__(self, strategy):
        super().__init__()
        self.weight = parameter(np.ones((4, 6), np.float32))
        self.use, self.assign = ops.Mul().shard(((1, 2),) * 2), ms_ops.nn.Assign().shard(strategy)

    def construct(self, value):
        before = self.use(self.weight, value)
        self.assign(self.weight, value)
        return before


def assign_updates_a_parameters_own_shards(rank):
    values = np.arange(24, dtype=np.float32).reshape(4, 6)
    own, network = np.split(values, 2, axis=1)[rank], _Overwriting(((1, 2),))
    with parallel_mode():
        assert_close(to_array(network(to_tensor(values))), values, "float32")
    assert_close(to_array(network.weight), own, "float32")
    for other_layout in (((2, 1),), None):  # the write must not go to a redistributed copy
        with parallel_mode(), pytest.raises((TypeError, RuntimeError), match="must be a Parameter|multiple users"):
            _Overwriting(other_layout)(to_tensor(values))


def _same_gradients_as_one_card(rank, loss, arrays, splits):
    """`splits` has, for each float array, the axis that the two cards split, or None."""

    def gradients():
        step = Step(Loss(loss, [parameter(each, each.dtype == np.float32) for each in arrays]))
        return map(to_array, step(ms.Tensor([1.0, 1.0]), ms.Tensor([1.0, 1.0])))

    whole = list(gradients())
    with parallel_mode():
        for actual, expected, axis in zip(gradients(), whole, splits, strict=True):
            assert np.abs(expected).sum() > 0
            own = expected if axis is None else np.split(expected, 2, axis)[rank]
            assert_close(actual, own, "float32", rounded_once=False)


def _random(*shapes):
    return [np.random.default_rng(at).standard_normal(shape).astype(np.float32) for at, shape in enumerate(shapes)]


def apply_rotary_splits_the_sequence(rank):
    cell, square = ms_ops.nn.ApplyRotary("TND").shard(((2, 1, 1),)), ops.Mul().shard(((2, 1, 1),) * 2)

    def loss(tensors, first, second):
        q, k = cell(tensors[0], tensors[1], tensors[2], tensors[3], tensors[4])
        return square(q, q).sum() + square(k, k).sum()

    arrays = [*_random((4, 2, 8), (4, 1, 8), (5, 4), (5, 4)), np.array([4, 0, 1, 4], np.int32)]
    _same_gradients_as_one_card(rank, loss, arrays, [0, 0, None, None])


def dispatcher_splits_the_experts(rank):
    dispatcher = ms_ops.nn.MoeDispatcher(4, capacity=2).shard(((1, 1),), ((2, 1),))
    experts, square = ops.Mul().shard(((2, 1),) * 2), ops.Mul().shard(((1, 1),) * 2)

    def loss(tensors, first, second):
        rows, _, routed = dispatcher.dispatch(tensors[0], tensors[3])
        combined = dispatcher.combine(experts(rows, tensors[1]), routed, tensors[2])
        return square(combined, combined).sum()

    arrays = [*_random((4, 3), (8, 3), (4, 2)), np.array([[3, 0], [0, -1], [0, 3], [1, 0]], np.int32)]
    _same_gradients_as_one_card(rank, loss, arrays, [None, 0, None])


class _RoundTrip(nn.Cell):
    def __init__(self, permute, unpermute):
        super().__init__()
        self.permute, self.unpermute = permute, unpermute

    def construct(self, tokens, experts):
        return self.unpermute(*self.permute(tokens, experts))


def sorts_and_their_undoing_must_agree_about_per_rank(rank):
    tokens, experts = ms.Tensor([[1.0], [2.0], [3.0], [4.0]]), ms.Tensor([1, 0, 0, 1], ms.int32)

    def round_trip(*per_rank):
        kinds = ms_ops.nn.MoeTokenPermute, ms_ops.nn.MoeTokenUnpermute
        cells = (
            kind(per_rank=True).shard(((2, 1),)) if own else kind() for kind, own in zip(kinds, per_rank, strict=True)
        )
        with parallel_mode():
            return to_array(_RoundTrip(*cells)(tokens, experts)).ravel().tolist()

    assert round_trip(True, True) == round_trip(False, False) == [1, 2, 3, 4]
    for per_rank in ((True, False), (False, True)):
        with pytest.raises(ValueError, match="the same per_rank"):
            round_trip(*per_rank)


def a_search_that_cannot_plan_our_operators_is_refused(rank):
    network = _RoundTrip(ms_ops.nn.MoeTokenPermute(), ms_ops.nn.MoeTokenUnpermute())
    with parallel_mode(), pytest.raises(ValueError, match="'recursive_programming' cannot plan.*sharding_propagation"):
        ms.set_auto_parallel_context(parallel_mode="auto_parallel", search_mode="recursive_programming")
        network(ms.Tensor([[1.0], [2.0]]), ms.Tensor([1, 0], ms.int32))


PROGRAMS = [
    sorts_and_their_undoing_must_agree_about_per_rank,
    a_search_that_cannot_plan_our_operators_is_refused,
    assign_updates_a_parameters_own_shards,
    apply_rotary_splits_the_sequence,
    dispatcher_splits_the_experts,
    controls_are_caught,
    split_head_is_refused_and_a_morph_compiles_afterwards,
    data_parallel_leaves_each_rank_to_itself,
    add_n_of_losses_and_of_gradients,
    variable_row_range,
    dynamic_batch,
]
