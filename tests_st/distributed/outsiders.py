"""Outsiders' operators on two cards, in the forms that ours do not have. Each rank prints its largest errors."""

import json

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn
from mindspore.communication import get_rank, init

from ms_ops import library


@library.operator("outsider::energy", "x[rows h], gain[], bias[h] -> total[]", summed=["rows", "h"])
def energy(x: Tensor, gain: Tensor, *, bias: Tensor | None = None) -> Tensor:
    """An input and an output of rank 0, and a tensor that is keyword-only."""
    shifted = x if bias is None else x + bias
    return (shifted * shifted * gain).sum()


@library.operator("outsider::doubled", "xs[...] -> ys[...]", split=["..."], outputs={"ys": library.Output(like="xs")})
def doubled(xs: list[Tensor]) -> tuple[Tensor, ...]:
    return xs[0] * 2, xs[1] * 2


@library.operator("outsider::by_kind", "x[...] -> y[...]", split=["..."])
def by_kind(x: Tensor, number: int | float) -> Tensor:
    return x * (2 if isinstance(number, int) else 3)


class BothKinds(nn.Cell):
    def construct(self, x):
        return by_kind(by_kind(x, 1), 1.0).sum()


Energy, Doubled = energy.cell("Energy"), doubled.cell("Doubled")
X, BIAS = np.arange(24, dtype=np.float32).reshape(4, 6) / 10, np.linspace(-1, 1, 6, dtype=np.float32)


class Loss(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gain, self.bias = ms.Parameter(Tensor(0.5, ms.float32), name="gain"), ms.Parameter(BIAS, name="bias")
        self.doubled, self.energy = Doubled().shard([(1, 2)]), Energy().shard([(2, 1)])

    def construct(self, x):
        first, second = self.doubled([x, x + 1])
        return self.energy(first + second, self.gain, self.bias)


def error(actual, expected):
    return float(np.max(np.abs(actual.asnumpy() - expected) / np.abs(expected)))


if __name__ == "__main__":
    ms.set_device("Ascend")
    init()
    shifted = 4 * X + 2 + BIAS
    total, d_gain, d_bias = (shifted**2).sum() / 2, (shifted**2).sum(), shifted.sum(0)

    rows = Tensor(np.split(4 * X + 2, 2)[get_rank()])
    on_shards = Energy().shard([(2, 1)]).on_shards
    eager, gradients = ms.value_and_grad(on_shards, (1, 2))(rows, Tensor(0.5, ms.float32), Tensor(BIAS))
    errors = {"on_shards": max(map(error, (eager, *gradients), (total, d_gain, d_bias)))}
    errors["control"] = error(energy(rows, Tensor(0.5, ms.float32), bias=Tensor(BIAS)), total)

    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", full_batch=True)
    loss = Loss()
    value = nn.TrainOneStepCell(loss, nn.SGD(loss.trainable_params(), learning_rate=1.0))(Tensor(X))
    errors["graph"] = max(map(error, (value, loss.gain, loss.bias), (total, 0.5 - d_gain, BIAS - d_bias)))
    errors["1 and 1.0"] = error(BothKinds()(Tensor(X)), 6 * X.sum())
    print(json.dumps(errors))
