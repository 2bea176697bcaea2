"""One of two ranks: sharded dispatchers that move probs, and one that nobody sharded."""

import warnings

import mindspore as ms
import numpy as np
from mindspore import ops
from mindspore.communication import get_rank, init

from ms_ops.nn import MoeDispatcher
from tests_st.distributed.programs import _random, _same_gradients_as_one_card

IDS = np.array([[3, 0], [0, -1], [0, 3], [1, 0]], np.int32)


def warnings_of_training(rank, dispatcher, parts):
    """`parts` is how many ways the rows are split."""
    scale, square = ops.Mul().shard(((parts,),) * 2), ops.Mul().shard(((1, 1),) * 2)

    def loss(tensors, first, second):
        rows, _, routed, row_probs = dispatcher.dispatch(tensors[0], tensors[2], tensors[1])
        combined = dispatcher.combine(rows, routed, tensors[1])
        return square(combined, combined).sum() + scale(row_probs, row_probs).sum()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _same_gradients_as_one_card(rank, loss, [*_random((4, 3), (4, 2)), IDS], [None, None])
    return [each for each in caught if "per_rank=True" in str(each.message)]


if __name__ == "__main__":
    ms.set_device("Ascend")
    ms.set_context(mode=ms.GRAPH_MODE)
    init()
    by_expert = MoeDispatcher(4, 1, drop="probs", align=2).shard(((1, 1),), ((2, 1),))
    assert not warnings_of_training(get_rank(), by_expert, 2)
    assert len(warnings_of_training(get_rank(), MoeDispatcher(4, 2, drop="choice"), 1)) == 1
    assert not warnings_of_training(get_rank(), MoeDispatcher(4, 3), 1)  # It has been said.
