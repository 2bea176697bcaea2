"""Primitives that MindSpore launches through aclop."""

import functools

import mindspore as ms
import numpy as np
import torch
from mindspore import nn, ops
from mindspore.ops.operations import _grad_ops

from .comparing import case, check, ints, normal, to_numpy, uniform

X, Y, POSITIVE, HALF = 3 * normal(4, 6), normal(4, 6), uniform(1, 3, 4, 6), np.array([0.5], np.float32)


def primitive(operator, reference, *inputs, constants=()):
    def ours(*tensors):
        return operator(*tensors, *constants)

    case(f"primitive {operator.name}", ours, reference, *inputs, grad=False, graph=True)


primitive(ops.Addcdiv(), lambda x, a, b, value: x + value * a / b, X, Y, POSITIVE, HALF)
primitive(ops.Addcmul(), lambda x, a, b, value: x + value * a * b, X, Y, POSITIVE, HALF)
primitive(ops.FloorMod(), torch.remainder, X, Y)
primitive(ops.Mod(), torch.fmod, X, Y)
primitive(ops.Range(), lambda: torch.arange(2, 11, 3), constants=(2, 11, 3))
primitive(ops.ReduceMean(), torch.mean, X, constants=((),))
primitive(ops.ReduceMean(), lambda x: x.mean(-1), X, constants=(-1,))
primitive(ops.ReduceProd(), lambda x: x.prod(0), Y, constants=(0,))
primitive(_grad_ops.ReciprocalGrad(), lambda y, dy: -dy * y**2, X, Y)
primitive(
    ops.UnsortedSegmentSum(), lambda x, at: x.new_zeros(3, 6).index_add(0, at, x), X, ints(2, 0, 2, 0), constants=(3,)
)
primitive(
    ops.ScatterNd(),
    lambda at, x: x.new_zeros(3, 6).index_add(0, at[:, 0], x),
    ints([2], [0], [2], [0]),
    X,
    constants=((3, 6),),
)
primitive(
    ops.TensorScatterUpdate(), lambda x, at, new: x.index_put(tuple(at.T), new), X, ints([2, 5], [0, 1]), normal(2)
)
primitive(ops.GatherNd(), lambda x, at: x[tuple(at.T)], X, ints([2, 5], [0, 1]))
primitive(ops.IsNan(), torch.isnan, np.where(Y > 0, X, np.nan))
primitive(ops.Argmax(0), lambda x: x.argmax(0), X)
primitive(ops.DivNoNan(), lambda x, y: (x / y).nan_to_num(0, 0, 0), X, Y.round())
primitive(ops.Pad(((1, 2), (0, 3))), lambda x: torch.nn.functional.pad(x, (0, 3, 1, 2)), X)
primitive(ops.Tril(1), lambda x: x.tril(1), X)
primitive(ops.Sort(0), lambda x: x.sort(dim=0, stable=True), Y.round())
primitive(ops.Sort(-1, True), lambda x: x.sort(descending=True, stable=True), Y.round())
primitive(_grad_ops.AbsGrad(), lambda x, dy: dy * x.sign(), X, Y)
case("primitive BiasAdd", ops.BiasAdd(), lambda x, bias: x + bias[:, None], normal(2, 3, 4), normal(3))


def optimizer(ours, theirs):
    start = normal(3, 4)
    weight, exact = ms.Parameter(start.copy(), "weight"), torch.nn.Parameter(torch.tensor(start).double())
    step, reference = ours([weight]), theirs([exact])
    for gradient in normal(3, 3, 4):
        step((ms.Tensor(gradient),))
        exact.grad = torch.tensor(gradient).double()
        reference.step()
    np.testing.assert_allclose(to_numpy(weight), to_numpy(exact), atol=1e-4)


for name, ours, theirs in (
    ("Adam", lambda p: nn.Adam(p, 0.1, 0.8, 0.6), lambda p: torch.optim.Adam(p, 0.1, (0.8, 0.6))),
    ("Momentum", lambda p: nn.Momentum(p, 0.1, 0.8), lambda p: torch.optim.SGD(p, 0.1, 0.8)),
    (
        "Momentum",
        lambda p: nn.Momentum(p, 0.1, 0.8, use_nesterov=True),
        lambda p: torch.optim.SGD(p, 0.1, 0.8, nesterov=True),
    ),
    ("SGD", lambda p: nn.SGD(p, 0.1), lambda p: torch.optim.SGD(p, 0.1)),
    ("SGD", lambda p: nn.SGD(p, 0.1, 0.8, 0.3, 0.2), lambda p: torch.optim.SGD(p, 0.1, 0.8, 0.3, 0.2)),
    ("SGD", lambda p: nn.SGD(p, 0.1, 0.8, nesterov=True), lambda p: torch.optim.SGD(p, 0.1, 0.8, nesterov=True)),
):
    check(functools.partial(optimizer, ours, theirs), f"nn.{name}")
