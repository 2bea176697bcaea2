"""`save DEVICE` writes MindIR files and pickles into the working directory, and `load DEVICE` runs them again.

Both print what each file computes. This uses only the API of the first release, because that runs it too.
"""

import json
import pickle
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn

import ms_ops

RANDOM = np.random.default_rng(0)
EXPERTS = ms.Tensor([[0, 2], [1, 0], [2, 1], [0, 1]], ms.int32)


def floats(*shape):
    return ms.Tensor(RANDOM.normal(size=shape), ms.float32)


class Everything(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dispatcher = ms_ops.nn.MoeDispatcher(3, 2)

    def construct(self, x, table, tokens, probs):
        rotated = ms_ops.rotary_position_embedding(x, table, table * 2, "interleave")
        q, k = ms_ops.apply_rotary(x, x, table[:, 0, :4], table[:, 0, 4:], layout="TND")
        rows, order = ms_ops.moe_token_permute(tokens, EXPERTS, 7)
        window = ms_ops.moe_token_permute_with_ep(tokens, EXPERTS, row_range=(1, 5))[0]
        grouped, _, routed = self.dispatcher.dispatch(tokens, EXPERTS)
        combined = (
            ms_ops.moe_token_unpermute(rows, order, probs),
            ms_ops.moe_token_unpermute_with_ep(window, order, probs, num_topk=2, row_range=(1, 5)),
            self.dispatcher.combine(grouped, routed, probs),
        )
        compressed = ms_ops.nsa_compress(rotated, probs[:2], 2, 1, actual_seq_len=[4])
        statistics = ms_ops.in_training_reduce_v2(ms_ops.tensor_move(q + k))[1]
        return ms_ops.l2_normalize(ms_ops.add_n(combined), -1, 0.1), compressed, statistics


class Gradients(Everything):
    def construct(self, x, table, tokens, probs):
        return ms.grad(super().construct, (0, 1, 2, 3))(x, table, tokens, probs)


class Dynamic(nn.Cell):
    """Its sizes, and its window of rows, are known only as it runs."""

    def __init__(self):
        super().__init__()
        self.dispatcher = ms_ops.nn.MoeDispatcher(3)

    def construct(self, tokens, experts):
        rows, counts, routed = self.dispatcher.dispatch(tokens, experts)
        return ms_ops.l2_normalize(self.dispatcher.combine(rows, routed), -1), counts


class Stateful(nn.Cell):
    def __init__(self):
        super().__init__()
        self.state = ms.Parameter(ms.Tensor([0, 0], ms.float32), name="state")

    def construct(self, x):
        ms_ops.assign(self.state, x)
        return self.state * 2


X, TABLE, TOKENS, PROBS = floats(4, 2, 8), floats(4, 1, 8), floats(4, 3), floats(4, 2)
ORDER = ms.Tensor([3, 0, 2, 1, 7, 5, 6, 4], ms.int32)
ANY_TOKENS = ms.Tensor(shape=[None, 3], dtype=ms.float32), ms.Tensor(shape=[None, 2], dtype=ms.int32)
# A network, its inputs, and what it is exported for.
GRAPHS = {
    "everything": (Everything, (X, TABLE, TOKENS, PROBS), None),
    "gradients": (Gradients, (X, TABLE, TOKENS, PROBS), None),
    "dynamic": (Dynamic, (TOKENS, EXPERTS), ANY_TOKENS),
    "stateful": (Stateful, (floats(2),), None),
}
# The constructor's arguments, and the call's.
CELLS = {
    "AddN": ((), ([TOKENS, TOKENS],)),
    "ApplyRotary": (("TND", 1), (X, X, floats(4, 8), floats(4, 8))),
    "Assign": ((), (ms.Parameter(floats(4, 3), name="assigned"), TOKENS)),
    "INTrainingReduceV2": (("NHWC",), (X,)),
    "L2Normalize": ((0, 0.5), (X,)),
    "MoeDispatcher": ((3, 2), (TOKENS, EXPERTS)),
    "MoeTokenPermute": ((5,), (TOKENS, EXPERTS)),
    "MoeTokenUnpermute": ((), (floats(8, 3), ORDER, PROBS)),
    "NsaCompress": ((2, 1), (X, floats(2, 2), [4])),
    "RotaryPositionEmbedding": (("quarter",), (X, TABLE, TABLE)),
    "TensorMove": ((), (X,)),
}
assert set(CELLS) <= set(vars(ms_ops.nn))


def numbers(results):
    if isinstance(results, tuple):
        return [number for each in results for number in numbers(each)]
    return results.asnumpy().astype(np.float64).ravel().tolist()


def save():
    for name, (network, inputs, declared) in GRAPHS.items():
        ms.export(network(), *(declared or inputs), file_name=name, file_format="MINDIR")
    cells = {name: getattr(ms_ops.nn, name)(*settings) for name, (settings, _) in CELLS.items()}
    cells["RotaryPositionEmbedding"].shard([(2, 1, 1)])
    functions = [each for name, each in vars(ms_ops).items() if callable(each) and not name.startswith("_")]
    Path("cells.pickle").write_bytes(pickle.dumps((cells, functions)))


def run():
    results = {name: nn.GraphCell(ms.load(f"{name}.mindir"))(*inputs) for name, (_, inputs, _) in GRAPHS.items()}
    cells, functions = pickle.loads(Path("cells.pickle").read_bytes())
    assert all(each is getattr(ms_ops, each.__name__) for each in functions)
    for name, cell in cells.items():
        assert type(cell) is getattr(ms_ops.nn, name)
        results[name] = cell(*CELLS[name][1])
    plan = ms_ops.parallel.infer_layout(cells["RotaryPositionEmbedding"], [X.shape, TABLE.shape, TABLE.shape])
    return {name: numbers(each) for name, each in results.items()} | {"shard": plan.local_input_shapes[0]}


if __name__ == "__main__":
    ms.set_device(sys.argv[2])
    ms.set_context(mode=ms.GRAPH_MODE)
    if sys.argv[1] == "save":
        save()
    print(json.dumps({"is_first_release": not hasattr(ms_ops, "library"), "results": run()}))
