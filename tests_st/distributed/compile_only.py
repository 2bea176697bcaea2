"""Compiles one rank's training step of a large MoE layer on 512 cards, and prints its Parameters' local shapes."""

import json
import os

import mindspore as ms
import numpy as np
from mindspore.common.initializer import initializer
from mindspore.communication import init

import ms_ops
from ms_ops.backends.ascend import target
from tests_st.distributed.network import Loss, Step, parallel_mode

BATCH, HEADS, SEQUENCE, HEAD, HIDDEN, TOP_K = 64, 128, 4096, 64, 7168, 8
TOKENS = BATCH * SEQUENCE

rope = ms_ops.nn.RotaryPositionEmbedding().shard(((16, 8, 4, 1),))
permute = ms_ops.nn.MoeTokenPermute(per_rank=True).shard(((16, 4),), ((16 * 8, 4),))
unpermute = ms_ops.nn.MoeTokenUnpermute(per_rank=True).shard(((16 * 8, 4), (16,)))
add_n = ms_ops.nn.AddN().shard(((16, 4),))


def loss(tensors, indices, _):
    query, cos, sin, tokens, probs = tensors
    rows, sorted_indices = permute(tokens, indices)
    return rope(query, cos, sin).sum() + add_n((tokens, unpermute(rows, sorted_indices, probs))).sum()


if __name__ == "__main__":
    os.environ.update(MS_SIMULATION_LEVEL="0", RANK_SIZE="512", RANK_ID="301")
    target.soc_version = lambda: "ascend910b"  # A dry run opens no card, so MindSpore names no chip.
    ms.set_device("Ascend")
    ms.set_context(mode=ms.GRAPH_MODE)
    init()
    table = (1, 1, SEQUENCE, HEAD)
    shapes = {"query": (BATCH, HEADS, SEQUENCE, HEAD), "cos": table, "sin": table}
    shapes |= {"tokens": (TOKENS, HIDDEN), "probs": (TOKENS, TOP_K)}
    with parallel_mode():  # in which a Parameter has no data until it is sliced
        step = Step(
            Loss(loss, [ms.Parameter(initializer(0, shape, ms.bfloat16), name) for name, shape in shapes.items()])
        )
        indices = ms.Tensor.from_numpy(np.zeros((TOKENS, TOP_K), np.int32))
        step.compile(indices, indices)
    print(json.dumps({name: list(layout[2]) for name, layout in step.parameter_layout_dict.items()}))
