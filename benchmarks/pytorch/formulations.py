"""Each operator in PyTorch. A function here takes the rest of a Case's `in_torch`."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..case import Function
from ..rotation import compositions, segment_counts


class Formulations(NamedTuple):
    """Eager mode is fastest with few, large, in-place steps, and the compiler with plain ones that it can fuse."""

    eager: dict[str, Function]
    compiled: dict[str, Function]


def _same(**functions: Function) -> Formulations:
    return Formulations(functions, functions)


def rope(operator: str, mode: str, head_size: int, shared_axes: tuple[int, ...]) -> Formulations:
    composed = compositions(mode, head_size, shared_axes, lambda x: x.chunk(2, -1), torch.cat)[operator]
    x_segments, y_segments = segment_counts(mode, head_size)

    def members(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
        return [tensor.unflatten(-1, (x_segments, 2, -1)).unbind(-2) for tensor in tensors]

    def forward(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        result = x * cos
        y, a, s = members(result, x, sin)
        y[0].addcmul_(a[1], s[0], value=-1)
        y[1].addcmul_(a[0], s[1])
        return result

    def dx(dy: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        result = dy * cos
        d, g, s = members(result, dy, sin)
        d[0].addcmul_(g[1], s[1])
        d[1].addcmul_(g[0], s[0], value=-1)
        return result

    in_place = {"rope": forward, "rope_grad dx": dx}.get(operator) if x_segments == y_segments else None
    return Formulations({**composed, "in place": in_place} if in_place else composed, composed)


def add_n() -> Formulations:
    def in_place(first: Tensor, *others: Tensor) -> Tensor:
        total = first + others[0] if others else first.clone()
        for other in others[1:]:
            total += other
        return total

    return _same(chain=in_place)


def tensor_move() -> Formulations:
    return _same(clone=lambda x: x.clone())


def assign() -> Formulations:
    return _same(copy_=lambda ref, value: ref.copy_(value))


def in_training_reduce(axes: tuple[int, ...]) -> Formulations:
    def sums(x: Tensor) -> object:
        wide = x.float()
        return wide.sum(axes, keepdim=True), (wide * wide).sum(axes, keepdim=True)

    def norm(x: Tensor) -> object:
        wide = x.float()
        return wide.sum(axes, keepdim=True), torch.linalg.vector_norm(wide, dim=axes, keepdim=True).square()

    return Formulations({"sums": sums, "norm": norm}, {"sums": sums})


def l2_normalize(axis: int, epsilon: float) -> Formulations:
    def composed(x: Tensor) -> Tensor:
        return x * (x * x).sum(axis, keepdim=True).clamp_min(epsilon).rsqrt()

    def normalize(x: Tensor) -> Tensor:
        return functional.normalize(x, dim=axis, eps=epsilon**0.5)

    return Formulations({"composed": composed, "normalize": normalize}, {"composed": composed})


def l2_normalize_grad(axis: int, epsilon: float) -> Formulations:
    def composed(dy: Tensor, x: Tensor) -> Tensor:
        squares = (x * x).sum(axis, keepdim=True)
        floored = squares.clamp_min(epsilon)
        projection = (x * dy).sum(axis, keepdim=True) / floored * (squares > epsilon)
        return torch.addcmul(dy, x, -projection).mul_(floored.rsqrt())

    return _same(composed=composed)


def moe(name: str, tokens: int, top_k: int, rows: int) -> Formulations:
    everything = rows == tokens * top_k

    def invert(permutation: Tensor) -> Tensor:
        positions = torch.arange(tokens * top_k, dtype=torch.int32)
        return torch.empty_like(positions).scatter_(0, permutation.long(), positions)

    def permute(x: Tensor, ids: Tensor) -> object:
        slots = ids.flatten().argsort(stable=True)
        return x.index_select(0, slots[:rows] // top_k), invert(slots)

    def bags(permuted: Tensor, row_of_slot: Tensor, probs: Tensor | None = None) -> Tensor:
        if everything:
            return functional.embedding_bag(row_of_slot.view(-1, top_k), permuted, mode="sum", per_sample_weights=probs)
        local = row_of_slot < rows
        counts = local.view(-1, top_k).sum(1)
        weights = None if probs is None else probs.flatten()[local]
        offsets = (counts.cumsum(0) - counts).int()
        return functional.embedding_bag(row_of_slot[local], permuted, offsets, mode="sum", per_sample_weights=weights)

    def unrolled(permuted: Tensor, row_of_slot: Tensor, probs: Tensor | None = None) -> object:
        terms = []
        for choice, row in enumerate(row_of_slot.view(-1, top_k).unbind(1)):
            term = permuted[row] if everything else permuted[row.clamp_max(rows - 1)] * (row < rows)[:, None]
            terms.append(term if probs is None else term * probs[:, choice, None])
        return sum(terms[1:], terms[0])

    def unpermute_grad(permuted: Tensor, grad: Tensor, row_of_slot: Tensor, probs: Tensor) -> object:
        slots = invert(row_of_slot)[:rows]
        by_row = grad.index_select(0, slots // top_k)
        d_probs = torch.zeros_like(probs).flatten().index_put_((slots,), (by_row * permuted).sum(1))
        return by_row.mul_(probs.view(-1, 1)[slots]), d_probs.view(-1, top_k)

    combine = Formulations({"embedding_bag": bags}, {"unrolled": unrolled})
    return {"permute": _same(gather=permute), "unpermute_grad": _same(gather=unpermute_grad)}.get(name, combine)


def nsa(gradient: bool, sequences: int, steps: int, stride: int, overlap: int) -> Formulations:
    windows = steps - overlap + 1

    def rows(x: Tensor, part: int) -> Tensor:
        return x.unflatten(0, (sequences, steps, stride))[:, part : part + windows]

    def slices(x: Tensor, weight: Tensor) -> Tensor:
        factors = weight.view(overlap, stride, -1, 1)
        terms = [(rows(x, part) * factors[part]).sum(2) for part in range(overlap)]
        return sum(terms[1:], terms[0]).flatten(0, 1)

    def row_by_row(x: Tensor, weight: Tensor) -> Tensor:
        total = rows(x, 0)[:, :, 0] * weight[0, :, None]
        for row in range(1, overlap * stride):
            total.addcmul_(rows(x, row // stride)[:, :, row % stride], weight[row, :, None])
        return total.flatten(0, 1)

    def gradients(dy: Tensor, x: Tensor, weight: Tensor) -> object:
        factors = weight.view(overlap, stride, -1, 1)
        spread = dy.unflatten(0, (sequences, windows, 1))
        padded = functional.pad(spread, (0,) * 6 + (overlap, overlap))
        dx = padded[:, overlap : overlap + steps] * factors[0]
        for part in range(1, overlap):
            dx.addcmul_(padded[:, overlap - part : overlap - part + steps], factors[part])
        return dx.flatten(0, 2), torch.cat([(rows(x, part) * spread).sum(4).sum((0, 1)) for part in range(overlap)])

    return _same(slices=gradients) if gradient else _same(slices=slices, rows=row_by_row)
