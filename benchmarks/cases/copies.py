"""TensorMove and Assign. Their backward passes run no kernel, so they have no rows."""

from collections.abc import Iterator

from mindspore import Tensor, ops

import ms_ops

from ..case import Case, uniform


def fused_move(x: Tensor) -> Tensor:
    return ms_ops.tensor_move(x)


def builtin_move(x: Tensor) -> Tensor:
    return ops.deepcopy(x)


# Neither returns `ref`: a graph copies a Parameter that it has written and then returns.
def fused_assign(ref: Tensor, value: Tensor) -> None:
    ms_ops.assign(ref, value)


def builtin_assign(ref: Tensor, value: Tensor) -> None:
    ops.assign(ref, value)


def cases(elements: int) -> Iterator[Case]:
    yield Case(
        "tensor_move",
        str(elements),
        lambda: uniform((elements,)),
        2 * elements,
        {"ms_ops": {"fused": fused_move}, "mindspore": {"deepcopy": builtin_move}},
        ("tensor_move",),
    )
    yield Case(
        "assign",
        str(elements),
        lambda: uniform((elements,), (elements,)),
        2 * elements,
        {"ms_ops": {"fused": fused_assign}, "mindspore": {"assign": builtin_assign}},
        ("assign",),
        overwrites_first=True,
    )
