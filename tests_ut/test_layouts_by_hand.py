"""Single plans and refusals, with the expected words and layouts written out."""

import copy
import pickle
import re

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from ms_ops import nn
from ms_ops.parallel import gather_shards, infer_layout, local_shard

MESH = ms.Layout((2, 2), ("dp", "sp"))
NONE = "None"
ROPE = ms_ops.rotary_position_embedding, [(4, 6, 8), (4, 1, 8), (4, 1, 8)]
PERMUTE_SHAPES, UNPERMUTE_SHAPES = [(8, 6), (8, 2)], [(16, 6), (16,), (8, 2)]
X = ms.Tensor(np.zeros((4, 6, 8), np.float32))


@pytest.mark.parametrize(
    ("call", "strategies", "words"),
    [
        (ROPE, [[(1, 1, 2)]], "axis 2 (head) of x must be whole on every card, but is split 2 ways. Split another"),
        (ROPE, [[None, (1, 1, 2)]], "axis 2 (head) of cos must be whole"),
        (ROPE, [[None, None, MESH(NONE, NONE, "sp")]], "of sin must be whole on every card, but is split over sp"),
        (ROPE, [None, [(1, 1, 2)]], "axis 2 (head) of y must be whole"),
        (ROPE, [[(2, 1, 1), (1, 1, 1)]], "axis 0 of cos is not split, but axis 0 of x is split 2 ways. Split both"),
        (ROPE, [[MESH("dp", NONE, NONE), None, MESH("sp", NONE, NONE)]], "of sin is split over sp, but axis 0 of x"),
        (ROPE, [[(2, 1, 1)], [(1, 1, 1)]], "axis 0 of y is not split, but axis 0 of x is split 2 ways"),
        (ROPE, [[(1, 2, 1), (1, 2, 1)]], "axis 1 of cos has size 1 and is broadcast, but is split 2 ways. Leave it"),
        (ROPE, [[(1, 4, 1)]], "axis 1 of x has size 6, which does not divide into 4 parts. Split it fewer ways"),
        (ROPE, [[(2, 1)]], "the strategy for x must have 3 entries"),
        (ROPE, [[(1, 1, 1)] * 4], "in_strategy must have at most 3 items"),
        (ROPE, [[(0, 1, 1)]], "a tuple of positive ints"),
        (ROPE, [[(2, 1, 1), MESH("dp", NONE, NONE)]], "all tuples, or all Layouts of one device matrix"),
        (ROPE, [[ms.Layout((2,), ("dp",))]], "must be called with one axis name per dimension"),
        ((ms_ops.moe_token_permute, PERMUTE_SHAPES), [[(2, 1)]], "or pass per_rank=True"),
        ((ms_ops.moe_token_unpermute, UNPERMUTE_SHAPES), [[None, (2,)]], "axis 0 (slots) of sorted_indices must be"),
        (
            (ms_ops.moe_token_permute, PERMUTE_SHAPES),
            [[None, MESH(NONE, "dp")]],
            "axis 1 (top-k) of indices must be whole",
        ),
        (
            (nn.MoeTokenUnpermute(per_rank=True), UNPERMUTE_SHAPES),
            [[MESH(("sp", "dp"), NONE), MESH("dp")]],
            "the rows must be split first as the tokens are",
        ),
    ],
)
def test_refusal_names_the_cause(call, strategies, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        infer_layout(*call, *strategies)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: infer_layout(*ROPE, [(2, 3, 1)], cards=8), ValueError, "uses 6 cards, which must divide the 8"),
        (lambda: infer_layout(*ROPE, cards=0), ValueError, "cards must be"),
        (lambda: infer_layout(*ROPE, [(2.0, 1, 1)]), TypeError, "each item of in_strategy"),
        (lambda: infer_layout(*ROPE, MESH("dp", NONE, NONE)), TypeError, "a tuple with an item per tensor"),
        (lambda: infer_layout(*ROPE, axis=1), TypeError, "the settings of rotary_position_embedding are"),
        (lambda: infer_layout(*ROPE, partial_inputs={"q": ["dp"]}), ValueError, "partial_inputs must name"),
        (lambda: infer_layout(np.add, [(2,)]), TypeError, "function or Cell from ms_ops"),
        (lambda: infer_layout(nn.RotaryPositionEmbedding(), ROPE[1], mode=1), TypeError, "has its own settings"),
        (lambda: nn.MoeTokenPermute(per_rank=1), TypeError, "per_rank must be a bool"),
        (lambda: nn.AddN().on_shards([X]), ValueError, "call shard() first"),
        (lambda: nn.AddN().shard([(2, 1, 1)]).on_shards([X]), ValueError, "uses 2 cards, which must divide the 1"),
        (lambda: local_shard(X, (2, 1, 1)), TypeError, "layout must be a Layout"),
        (lambda: gather_shards(X, MESH("dp")), ValueError, "layout must have 3 entries"),
    ],
)
def test_mistake_is_explained(mistake, error, words):
    with pytest.raises(error, match=re.escape(words)):
        mistake()


def test_full_length_tables_follow_a_split_sequence():
    plan = infer_layout(*ROPE, [MESH("sp", "dp", NONE)])
    assert plan.local_input_shapes == ((2, 3, 8), (2, 1, 8), (2, 1, 8))
    assert plan.partial_gradients == ((), ("dp",), ("dp",))


def test_unsharded_call_splits_a_free_batch_that_divides():
    assert infer_layout(*ROPE, cards=4).local_output_shapes == ((1, 6, 8),)
    assert infer_layout(*ROPE, cards=8).local_output_shapes == ((4, 6, 8),)
    assert infer_layout(ms_ops.moe_token_permute, PERMUTE_SHAPES, cards=2).local_output_shapes == ((16, 6), (16,))
    assert infer_layout(nn.MoeTokenPermute(per_rank=True), PERMUTE_SHAPES, cards=2).local_output_shapes == (
        (8, 6),
        (8,),
    )


def test_add_n_takes_mindspores_form_for_a_tuple_input():
    assert infer_layout(ms_ops.add_n, [(4, 6)] * 2, [[(1, 2), (1, 2)]]).local_output_shapes == ((4, 3),)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda cell: pickle.loads(pickle.dumps(cell))])
@pytest.mark.parametrize("strategy", [[(4, 1), (2,)], [MESH(("dp", "sp"), NONE), MESH("dp")]])
def test_copy_of_a_cell_has_its_strategy_and_can_change_it(duplicate, strategy):
    cell = nn.MoeTokenUnpermute(per_rank=True).shard(strategy)
    twin = duplicate(cell)
    shapes = ((4, 6), (8,), (4, 2))
    assert infer_layout(twin, UNPERMUTE_SHAPES).local_input_shapes == shapes
    assert infer_layout(twin.shard([(1, 2)]), UNPERMUTE_SHAPES).local_input_shapes[0] == (16, 3)
    assert infer_layout(cell, UNPERMUTE_SHAPES).local_input_shapes == shapes


@pytest.mark.parametrize(
    ("heads", "parts", "stated", "local_heads"),
    [
        ((2, 1), 2, None, 1),
        ((2, 1), 2, 1, 1),
        ((4, 2), 2, None, 1),
        ((4, 2), 2, 1, 2),
        ((8, 2), 4, None, 2),
        ((8, 2), 4, 2, 1),
    ],
)
def test_fewer_rotary_key_heads_than_ranks(heads, parts, stated, local_heads):
    shapes = [(3, heads[0], 4), (3, heads[1], 4), (3, 4), (3, 4)]
    plan = infer_layout(ms_ops.apply_rotary, shapes, [(1, parts, 1), stated and (1, stated, 1)], layout="TND")
    assert plan.local_output_shapes == ((3, heads[0] // parts, 4), (3, local_heads, 4))
    assert plan.inputs[0].to_dict()["device_matrix"] == ((2, 2) if stated == 2 else (parts,))


@pytest.mark.parametrize(
    ("k", "table", "strategy", "words"),
    [
        (
            (4, 6, 4),
            (8, 4),
            [(1, 2, 1), (1, 3, 1)],
            "k heads can be split only among cards that also split the q heads",
        ),
        ((2, 6, 4), (8, 4), [(2, 1, 1)], r"\(sequence\) of q must be whole"),
        ((4, 6, 4), (8, 4), [(2, 1, 1), None, (2, 1)], r"\(positions\) of cos must be whole"),
    ],
)
def test_rotary_splits_that_are_refused(k, table, strategy, words):
    with pytest.raises(ValueError, match=words):
        infer_layout(ms_ops.apply_rotary, [(4, 6, 4), k, table, table], strategy, layout="TND")
