"""Trains causal attention weights, with the heads split over the cards. From this folder:

python -m ms_ops.sim --cards 2 --stand-ins stand_ins.py train.py
"""

import os

import mindspore as ms
import numpy as np
from mindspore import ops
from mindspore.communication import init
from scaled_masked_softmax import MaskedSoftmax

BATCH, HEADS, LENGTH, STEPS = 2, 4, 8, 5


class Model(ms.nn.Cell):
    """Learns a bias for each head, with which every position attends to the first."""

    def __init__(self, cards: int) -> None:
        super().__init__()
        self.bias = ms.Parameter(np.zeros((1, HEADS, LENGTH, LENGTH), np.float32), name="bias")
        self.add = ops.Add().shard(((1, cards, 1, 1), (1, cards, 1, 1)))
        self.softmax = MaskedSoftmax(scale=0.5).shard(((1, cards, 1, 1),))  # the mask's split is inferred
        self.sum = ops.ReduceSum().shard(((1, cards, 1, 1),))

    def construct(self, scores: ms.Tensor, future: ms.Tensor, target: ms.Tensor) -> ms.Tensor:
        error = self.softmax(self.add(scores, self.bias), future) - target
        return self.sum(error * error)


def main() -> None:
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("Ascend")
    cards = int(os.environ.get("MS_WORKER_NUM", 1))  # as msrun sets it
    if cards > 1:
        init()
        ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", full_batch=True)
    model = Model(cards)
    step = ms.nn.TrainOneStepCell(model, ms.nn.SGD(model.trainable_params(), learning_rate=2.0))
    scores = np.random.default_rng(0).standard_normal((BATCH, HEADS, LENGTH, LENGTH), np.float32)
    future = np.triu(np.ones((1, 1, LENGTH, LENGTH), bool), 1)
    target = np.zeros_like(scores)
    target[..., 0] = 1
    for number in range(STEPS):
        print(f"step {number}: loss {step(ms.Tensor(scores), ms.Tensor(future), ms.Tensor(target)).item():.5f}")


if __name__ == "__main__":
    main()
