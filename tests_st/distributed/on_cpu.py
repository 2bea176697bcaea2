"""One real CPU rank: `on_cpu DIRECTORY [--then-fail]`. With the flag, rank 1 fails at the end while the others wait."""

import copy
import os
import pickle
import sys
import time
from dataclasses import replace
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import ops
from mindspore.communication import get_group_size, get_rank, init
from mindspore.mint import distributed

import ms_ops
from ms_ops.parallel import gather_shards, local_shard
from tests_st.distributed.cases import cases_on, rope
from tests_st.distributed.grid import Grid
from tests_st.distributed.ranks import Outcomes, check_shards
from tests_st.harness.arrays import FLOATS, assert_close, assert_same_bits, to_array, to_tensor
from tests_st.harness.controls import wrong_values

LAST_WORDS = "this rank fails on purpose"


def eager_cases(cards):
    """`on_shards` belongs to Cells, and knows nothing of graphs."""
    of_cells = [case for case in cases_on(cards) if case.call.cell and not case.wrapper]
    plain = [case for case in of_cells if case.graph in ("semi_auto_parallel", "blocks")]
    return list({repr(each): each for case in plain for each in (replace(case, dtype=d) for d in FLOATS)}.values())


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def _differentiate(cell, tensors, sources, cotangents):
    """The outputs, and the gradients of the inputs at `sources` alone. `cotangents` go by output position."""
    outputs = []

    def forward(*chosen):
        replaced = dict(zip(sources, chosen, strict=True))
        outputs.extend(_as_tuple(cell.on_shards(*(replaced.get(at, each) for at, each in enumerate(tensors)))))
        results = tuple(outputs[at] for at in cotangents)
        return results if len(results) > 1 else results[0]

    weights = tuple(cotangents.values())
    gradient_of = ops.GradOperation(get_all=True, sens_param=True)
    gradients = gradient_of(forward)(*(tensors[at] for at in sources), weights if len(weights) > 1 else weights[0])
    return outputs, gradients


def check_case(case, rank, cell=None):
    grid = case.grid
    shards = [local_shard(to_tensor(a), grid.layout(s)) for a, s in zip(case.call.inputs, case.inputs, strict=True)]
    cotangents = {at: to_tensor(grid.cut(whole, case.outputs[at], rank)) for at, whole in case.cotangents.items()}
    outputs, gradients = _differentiate(cell or case.call.cell, shards, case.gradient.sources, cotangents)
    gathered = [gather_shards(each, grid.layout(split)) for each, split in zip(outputs, case.outputs, strict=True)]
    restored = gather_shards(shards[0], grid.layout(case.inputs[0]))

    check_shards(case, rank, list(map(to_array, outputs)), list(map(to_array, gradients)))
    assert_same_bits(to_array(restored), case.call.inputs[0])
    for output in zip(map(to_array, gathered), case.call.expected, case.call.dtypes, strict=True):
        assert_close(*output, rounded_once=False)


def _floats(values, *shape):
    return ms.Tensor(np.array(values, np.float32).reshape(shape))


def _ints(values, *shape):
    return ms.Tensor(np.array(values, np.int32).reshape(shape))


def _values(tensors):
    return [to_array(each).tolist() for each in tensors]


def _summed_gradients(function, tensors, sources):
    """`ms.grad` of the output's sum."""
    return _as_tuple(ms.grad(function, sources)(*tensors))


def shared_table_gets_every_heads_gradient(rank, cards):
    cell = ms_ops.nn.RotaryPositionEmbedding().shard(((1, cards, 1), (1, 1, 1), (1, 1, 1)))
    tensors = _floats([2 * rank + 1, 2 * rank + 2], 1, 1, 2), _floats([1, 1], 1, 1, 2), _floats([0, 0], 1, 1, 2)
    only_cos = _summed_gradients(cell.on_shards, tensors, (1,))
    only_x = _summed_gradients(cell.on_shards, tensors, (0,))
    assert _values(only_cos) == [[[{2: [4, 6], 4: [16, 20]}[cards]]]]
    assert _values(only_x) == [[[[1, 1]]]]


def rank_without_tokens_still_joins_the_tables_sum(rank, cards):
    cell = ms_ops.nn.RotaryPositionEmbedding().shard(((cards, 1, 1), (1, 1, 1), (1, 1, 1)))
    tensors = _floats([1, 2] * rank, rank, 1, 2), _floats([1, 1], 1, 1, 2), _floats([0, 0], 1, 1, 2)
    dx, dcos = _summed_gradients(cell.on_shards, tensors, (0, 1))
    tokens = sum(range(cards))
    assert dx.shape == (rank, 1, 2) and _values([dcos]) == [[[[tokens, 2 * tokens]]]]


def a_shard_of_size_one_follows_the_other_ranks(rank, cards):
    """Rank 0's one token does not show whether its one table row is its own or everyone's."""
    cell, count = ms_ops.nn.RotaryPositionEmbedding().shard(((cards, 1, 1),)), rank + 1
    x, tokens = _floats([1, 2] * count, count, 1, 2), sum(range(cards + 1))
    for rows, expected in ((count, [[[1, 2]]] * count), (1, [[[tokens, 2 * tokens]]])):
        tables = _floats([1, 1] * rows, rows, 1, 2), _floats([0, 0] * rows, rows, 1, 2)
        assert _values(_summed_gradients(cell.on_shards, (x, *tables), (1,))) == [expected]
    one = _floats([1, 2], 1, 1, 2)
    with pytest.raises(ValueError, match="a shard of size 1 does not show whether cos is split"):
        _summed_gradients(cell.on_shards, (one, one * 1, one * 1), (1,))


def rank_without_tokens_sorts_nothing(rank, cards):
    permute = ms_ops.nn.MoeTokenPermute(per_rank=True).shard(((cards, 1),))
    unpermute = ms_ops.nn.MoeTokenUnpermute(per_rank=True).shard(((cards, 1),))
    count = 2 * rank
    tokens, indices = _floats(range(2 * count), count, 2), _ints([1, 0, 0, 2] * rank, count, 2)

    def round_trip(tokens, probs):
        return unpermute.on_shards(*permute.on_shards(tokens, indices), probs)

    probs = _floats([1, 2] * count, count, 2)
    d_tokens, d_probs = _summed_gradients(round_trip, (tokens, probs), (0, 1))
    assert_close(to_array(round_trip(tokens, probs)), 3 * to_array(tokens), "float32")
    assert_close(to_array(d_tokens), np.full((count, 2), 3.0), "float32")
    assert_close(to_array(d_probs), to_array(tokens).sum(1, keepdims=True).repeat(2, 1), "float32")


def no_rank_has_tokens(rank, cards):
    permute = ms_ops.nn.MoeTokenPermute().shard(None, ((cards, 1),))
    unpermute = ms_ops.nn.MoeTokenUnpermute().shard(((cards, 1),))

    def round_trip(tokens):
        return unpermute.on_shards(*permute.on_shards(tokens, _ints([], 0)))

    tokens = _floats([], 0, 2)
    assert round_trip(tokens).shape == ms.grad(round_trip)(tokens).shape == (0, 2)


def every_token_goes_to_another_ranks_expert(rank, cards):
    window = (0, 2) if rank == 0 else (2, 2)

    def round_trip(tokens):
        rows, sorted_indices, _ = ms_ops.moe_token_permute_with_ep(tokens, _ints([0, 0], 2), row_range=window)
        return ms_ops.moe_token_unpermute_with_ep(rows, sorted_indices, num_topk=1, row_range=window)

    tokens = _floats([1, 2, 3, 4], 2, 2)
    results = [round_trip(tokens), ms.grad(round_trip)(tokens)]
    own = _values(results)
    for each in results:
        distributed.all_reduce(each)
    whole = [[[1, 2], [3, 4]], [[1, 1], [1, 1]]]
    assert _values(results) == whole and own == (whole if rank == 0 else [[[0, 0], [0, 0]]] * 2)


def unequal_windows_are_refused_on_every_rank(rank, cards):
    cell = ms_ops.nn.MoeTokenUnpermute().shard(((cards, 1),))
    with pytest.raises(ValueError, match=r"equal shares of the rows, got \[0, 1"):
        cell.on_shards(_floats([1, 2] * rank, rank, 2), _ints(range(16), 16))


def a_split_sequence_takes_its_own_rows_of_a_longer_table(rank, cards):
    cell, q = ms_ops.nn.ApplyRotary("TND").shard(((cards, 1, 1),)), _floats([1, 0] * 2, 2, 1, 2)
    for rows in (2 * cards, 4 * cards):
        cos = _floats(np.arange(rows).repeat(2), rows, 2)
        assert _values(cell.on_shards(q, q, cos, cos * 0)) == [[[[2 * rank, 0]], [[2 * rank + 1, 0]]]] * 2
    with pytest.raises(ValueError, match=f"a row for each of the {2 * cards} positions"):
        cell.on_shards(q, q, cos[:3], cos[:3])
    with pytest.raises(ValueError, match="equal shares of the sequence"):
        cell.on_shards(q[: 1 + (rank > 0)], None, cos, cos)


def one_key_head_without_a_strategy(rank, cards):
    cell, table = ms_ops.nn.ApplyRotary("TND").shard(((1, cards, 1),)), _floats([1, 1], 1, 2)
    own, shared = _floats([rank, 1], 1, 1, 2), _floats([3, 4], 1, 1, 2)
    assert _values(cell.on_shards(own, shared, table * 0, table)) == [[[[-1, rank]]], [[[-4, 3]]]]
    assert _values(_summed_gradients(cell.on_shards, (own, shared, table * 0, table), (1,))) == [[[[1, -1]]]]
    assert _values(_summed_gradients(cell.on_shards, (own, own * 1, table * 0, table), (2,))) == [
        [[cards * (cards - 1), 2 * cards]]
    ]
    d_cos = _summed_gradients(cell.on_shards, (own, shared, table * 0, table), (2,))
    assert _values(d_cos) == [[[sum(range(cards)) + 3, cards + 4]]]
    if cards == 4:
        with pytest.raises(ValueError, match="only some ranks hold the same k"):
            _summed_gradients(cell.on_shards, (own, shared * (1 + rank // 2), table * 0, table), (2,))


def copies_keep_their_strategy(rank, cards):
    case = next(case for case in eager_cases(cards) if case.summed)
    check_case(case, rank, copy.deepcopy(case.call.cell))
    check_case(case, rank, pickle.loads(pickle.dumps(case.call.cell)))


def control_misses_the_tables_sum(rank, cards):
    case = rope({2: "pair_tp", 4: "tp_spare"}[cards], "- tp - -", "- - - -")
    with wrong_values():
        check_case(case, rank, ms_ops.nn.RotaryPositionEmbedding().shard(((1, 1, 1, 1),)))


def bad_splits_are_refused(rank, cards):
    x = _floats(range(12), 3, 1, 4)
    with pytest.raises(ValueError, match=r"\(head\) of x must be whole"):
        ms_ops.nn.RotaryPositionEmbedding().shard(((1, 1, cards),)).on_shards(x, x, x)
    with pytest.raises(ValueError, match=f"size 3 does not divide into {cards} parts"):
        local_shard(x, Grid(dp=cards).layout([("dp",), (), ()]))


PROGRAMS = [
    shared_table_gets_every_heads_gradient,
    rank_without_tokens_still_joins_the_tables_sum,
    a_shard_of_size_one_follows_the_other_ranks,
    rank_without_tokens_sorts_nothing,
    no_rank_has_tokens,
    every_token_goes_to_another_ranks_expert,
    unequal_windows_are_refused_on_every_rank,
    a_split_sequence_takes_its_own_rows_of_a_longer_table,
    one_key_head_without_a_strategy,
    copies_keep_their_strategy,
    control_misses_the_tables_sum,
    bad_splits_are_refused,
]


def main(directory, *flags):
    ms.set_device("CPU")
    init("mccl")
    rank, cards, outcomes = get_rank(), get_group_size(), Outcomes()
    Path(directory, f"{rank}.pid").write_text(str(os.getpid()))
    for case in eager_cases(cards):
        with outcomes.of(repr(case)):
            check_case(case, rank)
    for program in PROGRAMS:
        with outcomes.of(program.__name__):
            program(rank, cards)
    outcomes.save(directory, rank)
    if "--then-fail" in flags:
        distributed.all_reduce(_floats([0], 1))  # Every rank has saved its outcomes.
        if rank == 1:
            print(LAST_WORDS, flush=True)
            os._exit(3)  # A normal exit would wait for the other ranks.
        time.sleep(3600)


if __name__ == "__main__":
    main(*sys.argv[1:])
