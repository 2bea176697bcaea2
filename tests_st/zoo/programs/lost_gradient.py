"""Accumulates gradients on two cards, for Parameters of which no card holds another's part, and prints them as JSON.

With a sharded optimizer, the training steps of MindSpore and mindformers apply the gradient that was returned, and
without one, the gradient that was accumulated.
"""

import json

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.communication import init

import ms_ops

SHAPE, STRATEGY, MICRO_BATCHES = (4, 8), (1, 2), 2


def ones(name):
    return ms.Parameter(ms.Tensor(np.ones(SHAPE, np.float32)), name)


class Network(nn.Cell):
    @ms.lazy_inline
    def __init__(self):
        super().__init__(auto_prefix=False)
        self.weights = ms.ParameterTuple([ones(name) for name in ("tuples", "layouts", "ours", "ours, cast")])
        layout = ms.Layout((2,), ("cards",))("None", "cards")
        self.by_tuples, self.by_layouts = ops.Add().shard((STRATEGY, STRATEGY)), ops.Add().shard((layout, layout))
        self.add_n = ms_ops.nn.AddN().shard((STRATEGY,))
        self.add_n_in_half = ms_ops.nn.AddN().shard((STRATEGY,))
        self.total = ops.ReduceSum().shard(((1, 1),))

    def construct(self, x):
        x = self.by_layouts(self.by_tuples(x, self.weights[0]), self.weights[1])
        x = self.add_n((x, self.weights[2])).astype(ms.float16)
        return self.total(self.add_n_in_half((x, self.weights[3].astype(ms.float16))).astype(ms.float32))


class Step(nn.Cell):
    def __init__(self):
        super().__init__(auto_prefix=False)
        self.network = nn.GradAccumulationCell(Network(), MICRO_BATCHES)
        self.weights = ms.ParameterTuple(self.network.trainable_params())
        self.accu_grads = self.weights.clone("accu_grads", "zeros")  # MindSpore finds them by this name.
        self.set_train()

    def construct(self, x):
        loss, gradients = ms.value_and_grad(self.network, None, self.weights)(x)
        return loss, gradients, ops.depend(self.accu_grads, gradients)


if __name__ == "__main__":
    ms.set_device("Ascend")
    ms.set_context(mode=ms.GRAPH_MODE)
    init()
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", full_batch=True, enable_parallel_optimizer=True)
    step = Step()
    _, returned, _ = step(ms.Tensor(np.ones((MICRO_BATCHES * SHAPE[0], SHAPE[1]), np.float32)))
    for weight, *gradients in zip(step.weights, returned, step.accu_grads, strict=True):
        print("gradients", json.dumps([weight.name, *(each.asnumpy().tolist() for each in gradients)]))
