"""Compiles one rank's training step of a large MoE layer on 512 cards, and prints its Parameters' local shapes."""

import json
import os

import mindspore as ms
import numpy as np
from mindspore.communication import init

import ms_ops
from tests_st.distributed.network import Loss, Step, parallel_mode

BATCH, HEADS, SEQUENCE, HEAD, HIDDEN, TOP_K = 64, 128, 4096, 64, 7168, 8
TOKENS = BATCH * SEQUENCE

rope = ms_ops.nn.RotaryPositionEmbedding().shard(((16, 8, 4, 1),))
permute = ms_ops.nn.MoeTokenPermute(per_rank=True).shard(((16, 4),), ((16 * 8, 4),))
unpermute = ms_ops.nn.MoeTokenUnpermute(per_rank=True).shard(((16 * 8, 4), (16,)))
add_n = ms_ops.nn.AddN().shard(((16, 4),))


def loss(tensors, query, tokens):
    cos, sin, indices, probs = tensors
    rows, sorted_indices = permute(tokens, indices)
    return rope(query, cos, sin).sum() + add_n((tokens, unpermute(rows, sorted_indices, probs))).sum()


if __name__ == "__main__":
    os.environ.update(MS_SIMULATION_LEVEL="0", RANK_SIZE="512", RANK_ID="301")
    ms.set_device("Ascend")
    ms.set_context(mode=ms.GRAPH_MODE)
    init()
    table, choices = np.zeros((1, 1, SEQUENCE, HEAD), np.float16), np.zeros((TOKENS, TOP_K), np.float16)
    arrays = {"cos": table, "sin": table, "indices": choices.astype(np.int32), "probs": choices}
    step = Step(Loss(loss, [ms.Parameter(ms.Tensor(each), name, name != "indices") for name, each in arrays.items()]))
    # Inputs, because these pages are never touched, whereas a Parameter's are.
    shapes = (BATCH, HEADS, SEQUENCE, HEAD), (TOKENS, HIDDEN)
    with parallel_mode():
        step.compile(*(ms.Tensor.from_numpy(np.zeros(shape, np.float16)) for shape in shapes))
    print(json.dumps({name: list(layout[2]) for name, layout in step.parameter_layout_dict.items()}))
