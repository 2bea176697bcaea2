"""Primitives that MindSpore launches through aclop."""

import numpy as np
import torch
from mindspore import ops
from mindspore.ops.operations import _grad_ops

from .comparing import case, ints, normal, uniform

X, Y, POSITIVE, HALF = 3 * normal(4, 6), normal(4, 6), uniform(1, 3, 4, 6), np.array([0.5], np.float32)


def primitive(operator, reference, *inputs, constants=(), graph=False):
    def ours(*tensors):
        return operator(*tensors, *constants)

    case(f"primitive {operator.name}", ours, reference, *inputs, grad=False, graph=graph)


primitive(ops.Addcdiv(), lambda x, a, b, value: x + value * a / b, X, Y, POSITIVE, HALF, graph=True)
primitive(ops.Addcmul(), lambda x, a, b, value: x + value * a * b, X, Y, POSITIVE, HALF, graph=True)
primitive(ops.Div(), torch.div, X, Y, graph=True)
primitive(ops.FloorDiv(), torch.floor_divide, X, Y, graph=True)
primitive(ops.FloorMod(), torch.remainder, X, Y)
primitive(ops.Mod(), torch.fmod, X, Y)
primitive(ops.Pow(), torch.pow, POSITIVE, Y, graph=True)
primitive(ops.Select(), torch.where, X > 0, X, Y, graph=True)
primitive(ops.Range(), lambda: torch.arange(2, 11, 3), constants=(2, 11, 3))
primitive(ops.ReduceMax(), lambda x: x.amax(1), X, constants=(1,))
primitive(ops.ReduceMin(True), lambda x: x.amin(0, True), X, constants=(0,))
primitive(ops.ReduceMean(), torch.mean, X, constants=((),))
primitive(ops.ReduceMean(), lambda x: x.mean(-1), X, constants=(-1,))
primitive(ops.ReduceProd(), lambda x: x.prod(0), Y, constants=(0,))
primitive(_grad_ops.ReluGrad(), lambda dy, x: dy * (x > 0), X, Y, graph=True)
case("primitive Reciprocal", ops.Reciprocal(), torch.reciprocal, POSITIVE)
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
