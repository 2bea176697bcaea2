"""How many bytes the process grows by over CALLS calls, no two of which have the same shape."""

import gc
import itertools
import json
import sys

import mindspore as ms
import numpy as np
import psutil
from mindspore import mint

import ms_ops

WARM_UP = 4500  # Enough to fill the queues, and our caches of 4096 plans.


def ones(*shape):
    return ms.Tensor(np.ones(shape, np.float32))


def rope(x):
    table = ones(1, *x.shape[1:])
    return ms_ops.rotary_position_embedding(x, table, table)


def permute(x):
    tokens, top_k, hidden = x.shape
    window = (top_k - 1, tokens * top_k)
    indices = ms.Tensor(np.zeros((tokens, top_k), np.int32))
    return ms_ops.moe_token_permute_with_ep(ones(tokens, hidden), indices, row_range=window)[0]


def compress(x):
    rows, heads, _ = x.shape
    return ms_ops.nsa_compress(x, ones(2, heads), 2, 1, actual_seq_len=(rows // 2, rows))


def leak(x, kept=[]):  # noqa: B006
    kept.append(bytearray(4096))
    return mint.neg(x)


CONTENDERS = {
    "built-in": [mint.neg],
    "ours": [
        rope,
        permute,
        compress,
        lambda x: ms_ops.add_n((x, x)),
        lambda x: ms_ops.l2_normalize(x, 1),
        lambda x: ms_ops.in_training_reduce_v2(x)[0],
        ms_ops.tensor_move,
    ],
    "control": [leak],
}


def resident_after(functions, shapes):
    for count, (function, shape) in enumerate(zip(itertools.cycle(functions), shapes), 1):
        output = function(ones(*shape))
        if count % 100 == 0:  # Keeps the queue short. Waiting for every call is slow on a busy machine.
            output.asnumpy()
    gc.collect()
    return psutil.Process().memory_info().rss


if __name__ == "__main__":
    ms.set_device("CPU")
    gc.freeze()
    calls = int(sys.argv[1])
    shapes = list(itertools.product(range(2, 86), range(1, 65), range(2, 42, 2)))
    shapes = [shapes[index] for index in np.random.default_rng(0).permutation(len(shapes))]
    assert WARM_UP + calls <= len(shapes)
    growth = {}
    for name, functions in CONTENDERS.items():
        before = resident_after(functions, shapes[:WARM_UP])
        growth[name] = resident_after(functions, shapes[WARM_UP : WARM_UP + calls]) - before
    print(json.dumps(growth))
