"""The layer on ms_ops."""

import mindspore as ms
from mindspore import Tensor, mint

import ms_ops

from .problem import Inputs, Layer, Size


def build(size: Size, inputs: Inputs, compiled: bool) -> Layer:
    ms.set_device("CPU")
    dispatcher, top_k = ms_ops.nn.MoeDispatcher(size.experts), size.top_k

    def loss(x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
        probs, ids, _ = ms_ops.moe_top_k(mint.matmul(x, router), top_k)
        rows, counts, routed, row_probs = dispatcher.dispatch(x, ids, probs)
        hidden = ms_ops.swiglu(ms_ops.grouped_matmul(rows, gate_up, counts), row_probs)
        y = dispatcher.combine(ms_ops.grouped_matmul(hidden, down, counts), routed)
        return mint.sum(y * dy), y

    differentiated = ms.grad(loss, (0, 1, 2, 3), has_aux=True)
    run, tensors = ms.jit(differentiated) if compiled else differentiated, [Tensor.from_numpy(each) for each in inputs]

    def step() -> tuple[Tensor, ...]:
        gradients, (y,) = run(*tensors)
        for each in gradients:  # It waits for the kernels, and copies nothing.
            each.asnumpy()
        return y, *gradients

    return Layer(step, Tensor.asnumpy)
