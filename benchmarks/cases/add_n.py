"""AddN. Its backward pass hands the gradient on and runs no kernel, so it has no row."""

from collections.abc import Iterator

from mindspore import Tensor, ops

import ms_ops

from ..case import Case, uniform


def fused(*tensors: Tensor) -> Tensor:
    return ms_ops.add_n(tensors)


def builtin(*tensors: Tensor) -> Tensor:
    return ops.addn(tensors)


def chain(*tensors: Tensor) -> Tensor:
    total = tensors[0]
    for tensor in tensors[1:]:
        total = total + tensor
    return total


def cases(count: int, elements: int) -> Iterator[Case]:
    yield Case(
        "add_n",
        f"{count} x {elements}",
        lambda: uniform(*[(elements,)] * count),
        (count + 1) * elements,
        {"ms_ops": {"fused": fused}, "mindspore": {"addn": builtin, "chain": chain}},
        ("add_n",),
    )
