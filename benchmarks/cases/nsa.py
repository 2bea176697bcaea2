"""NsaCompress and its gradient. The sequences have one length, which lets the built-ins use slices and no gather."""

import math
from collections.abc import Iterator

from mindspore import Tensor, ops

import ms_ops

from ..case import Case, uniform


def cases(sequences: int, length: int, heads: int, head_size: int, block: int, stride: int) -> Iterator[Case]:
    if block % stride or length % stride or length < block:
        raise ValueError(f"stride {stride} must divide block {block} and length {length}, and a block must fit")
    steps, overlap = length // stride, block // stride
    windows = steps - overlap + 1
    ends = tuple(length * (index + 1) for index in range(sequences))
    packed, weights = (sequences * length, heads, head_size), (block, heads)
    compressed = (sequences * windows, heads, head_size)
    size = f"{'x'.join(map(str, packed))} block {block}/{stride}"

    def fused(x: Tensor, weight: Tensor) -> Tensor:
        return ms_ops.nsa_compress(x, weight, block, stride, actual_seq_len=ends)

    def fused_gradients(dy: Tensor, x: Tensor, weight: Tensor) -> object:
        return ms_ops.nsa_compress_grad(dy, x, weight, block, stride, actual_seq_len=ends)

    def rows(x: Tensor, part: int) -> Tensor:
        """The part-th `stride` rows of every window."""
        return x.reshape(sequences, steps, stride, heads, head_size)[:, part : part + windows]

    def composed(x: Tensor, weight: Tensor) -> Tensor:
        factors = weight.reshape(overlap, stride, heads, 1)
        return ops.addn([(rows(x, part) * factors[part]).sum(2) for part in range(overlap)]).reshape(compressed)

    def gradients(dy: Tensor, x: Tensor, weight: Tensor) -> object:
        factors = weight.reshape(overlap, stride, heads, 1)
        spread = dy.reshape(sequences, windows, 1, heads, head_size)
        margin = ops.zeros((sequences, overlap, 1, heads, head_size), dy.dtype)
        padded = ops.concat((margin, spread, margin), 1)
        terms = [padded[:, overlap - part : overlap - part + steps] * factors[part] for part in range(overlap)]
        d_weight = ops.concat([(rows(x, part) * spread).sum(4).sum((0, 1)) for part in range(overlap)])
        return ops.addn(terms).reshape(packed), d_weight

    yield Case(
        "nsa_compress",
        size,
        lambda: uniform(packed, weights),
        math.prod(packed) + math.prod(weights) + math.prod(compressed),
        {"ms_ops": {"fused": fused}, "mindspore": {"slices": composed}},
        ("nsa", False, sequences, steps, stride, overlap),
    )
    yield Case(
        "nsa_compress_grad",
        size,
        lambda: uniform(compressed, packed, weights),
        2 * math.prod(packed) + 2 * math.prod(weights) + math.prod(compressed),
        {"ms_ops": {"fused": fused_gradients}, "mindspore": {"slices": gradients}},
        ("nsa", True, sequences, steps, stride, overlap),
    )
