"""The layer in PyTorch, in the fastest forms that we know."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .problem import Inputs, Layer, Size


def _route(x: Tensor, router: Tensor, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The token and the weight of each row, sorted by expert, and each expert's number of rows."""
    probs, ids = (x @ router).softmax(-1).topk(top_k)
    probs, ids = (probs / probs.sum(-1, keepdim=True)).flatten(), ids.flatten()
    order = ids.argsort(stable=True)
    counts = ids.new_zeros(router.shape[1]).scatter_add_(0, ids, torch.ones_like(ids))
    return order // top_k, probs[order, None], counts


def _swiglu(hidden: Tensor, probs: Tensor) -> Tensor:
    gate, up = hidden.chunk(2, -1)
    return functional.silu(gate) * up * probs


def _layer(size: Size, inputs: Inputs, forward: Callable[..., Tensor], stacked: bool) -> Layer:
    """Unless `stacked`, each expert has tensors of its own, so that no gradient has to be copied into a stack."""

    def leaf(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).requires_grad_()

    x, router, dy = leaf(inputs.x), leaf(inputs.router), torch.from_numpy(inputs.dy)
    gate_up, down = ([leaf(each)] if stacked else list(map(leaf, each)) for each in (inputs.gate_up, inputs.down))

    def step() -> tuple[object, ...]:
        y = forward(x, router, gate_up, down, size.top_k)
        dx, d_router, *rest = torch.autograd.grad((y * dy).sum(), [x, router, *gate_up, *down])
        return y.detach(), dx, d_router, rest[: len(gate_up)], rest[len(gate_up) :]

    def read(result: Tensor | tuple[Tensor, ...]) -> np.ndarray:
        parts = [result] if isinstance(result, Tensor) else result
        return (parts[0] if len(parts) == 1 else torch.stack(list(parts))).numpy()

    return Layer(step, read)


def loop(size: Size, inputs: Inputs, compiled: bool) -> Layer:
    """One expert at a time, so that its rows stay in the cache. Compiled, the loop itself stays in Python."""

    def expert(rows: Tensor, probs: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        return _swiglu(rows @ gate_up, probs) @ down

    route, run = (torch.compile(_route), torch.compile(expert, dynamic=True)) if compiled else (_route, expert)

    def forward(x: Tensor, router: Tensor, gate_up: list[Tensor], down: list[Tensor], top_k: int) -> Tensor:
        tokens, probs, counts = route(x, router, top_k)
        sizes, y = counts.tolist(), torch.zeros_like(x)
        rows = x.index_select(0, tokens)
        for own, *arguments in zip(*(each.split(sizes) for each in (tokens, rows, probs)), gate_up, down, strict=True):
            y.index_add_(0, own, run(*arguments))
        return y

    return _layer(size, inputs, forward, stacked=False)


def grouped(size: Size, inputs: Inputs) -> Layer:
    def forward(x: Tensor, router: Tensor, gate_up: list[Tensor], down: list[Tensor], top_k: int) -> Tensor:
        tokens, probs, counts = _route(x, router, top_k)
        ends = counts.cumsum(0, dtype=torch.int32)
        hidden = _swiglu(functional.grouped_mm(x.index_select(0, tokens), gate_up[0], offs=ends), probs)
        return torch.zeros_like(x).index_add_(0, tokens, functional.grouped_mm(hidden, down[0], offs=ends))

    return _layer(size, inputs, forward, stacked=True)
