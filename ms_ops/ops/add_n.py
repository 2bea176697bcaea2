"""AddN: the elementwise sum of any number of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor, mint, ops

from ..backends.arity import mapping
from ..backends.dispatch import bind
from ..backends.private_api import dtype_of
from ..backends.private_capture import indivisible
from ..core.call import Call
from ..core.declaration import FLOATS, Input, Kernel, Operator, Output, Rule, numbered_axes
from ..core.routes import Aclnn, Detour, Launch, Routes, Target
from ..parallel.graph import distributed
from ..parallel.sharded_cell import ShardedCell


def _rule(call: Call) -> Rule:
    dims = numbered_axes(len(call.shape("tensors[0]")))
    return Rule(dict.fromkeys([*call.inputs, "sum"], dims), note="Nothing is broadcast.")


def _backward(tensors: Any, settings: Any, total: Tensor, gradient: Tensor) -> tuple[Any, ...]:
    return (gradient,) * len(tensors)


def _rounds_repeatedly(call: Call, target: Target | None = None) -> bool:
    return len(call.inputs) > 2 and call.outputs["sum"].dtype in ("float16", "bfloat16")


def _in_float32(tensor: Tensor) -> Tensor:
    return tensor.astype(ms.float32)


def _in_float32_and_back(add: Launch, call: Call) -> Launch:
    widened, dtype = mapping(len(call.inputs), _in_float32), dtype_of(call.outputs["sum"].dtype)

    def run(tensors: Any, settings: Any) -> Tensor:
        return add(widened(*tensors), ()).astype(dtype)

    return run


def _builtin(tensors: Any, settings: Any) -> Tensor:
    return ops.addn(tensors) if len(tensors) > 1 else mint.clone(tensors[0])


def _as_builtin(call: Call) -> Launch:
    return _in_float32_and_back(_builtin, call) if _rounds_repeatedly(call) else _builtin


_ROUTES = Routes(
    Aclnn("aclnnAddN", "tensors tensors, out sum"),
    (
        Detour(
            "widened",
            "CANN rounds to half precision after every addition",
            _rounds_repeatedly,
            lambda call: _in_float32_and_back(local_add_n, call),
        ),
        Detour(
            "MindSpore's AddN",
            "aclnnAddN came with CANN 9.1, and not for every chip",
            lambda call, target: target.lacks_function(call),
            lambda _: _builtin,
        ),
    ),
)
ADD_N = Operator(
    "add_n",
    inputs=(Input("tensors", (*FLOATS, "int32", "int64"), range(9), saved_for=()),),
    variadic=True,
    linear=True,
    outputs=(Output("sum", like="tensors[0]"),),
    rule=_rule,
    kernel=Kernel("add_n"),
    ascend=_ROUTES,
    backward=_backward,
    builtin=_as_builtin,
)
local_add_n: Launch = bind(ADD_N)
_add_n = distributed(ADD_N)


def _members(tensors: Any) -> tuple[Tensor, ...]:
    if isinstance(tensors, Tensor):
        raise TypeError("add_n: tensors must be a tuple or list of Tensors, got one Tensor")
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"add_n: tensors must be a tuple or list of Tensors, got {tensors}")
    return (*tensors,)  # In a graph, `tuple(a_list)` and indexing give the values from before an in-place write.


@indivisible
def add_n(tensors: Sequence[Tensor]) -> Tensor:
    """Adds tensors elementwise in one pass. Half-precision inputs are summed in float32 and rounded once.

    Args:
        tensors: A tuple or list of one or more tensors with one shape, of rank 0 to 8, and one dtype: float32,
            float16, bfloat16, int32 or int64.

    Returns:
        The sum, with that shape and dtype.

    Raises:
        TypeError: If an item is not a Tensor, or the dtypes differ or are unsupported.
        ValueError: If there is no tensor or the shapes differ. Nothing is broadcast.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> one = ms.Tensor([1], ms.float16)
        >>> ms_ops.add_n([ms.Tensor([2048], ms.float16), one, one, one, one]).asnumpy().tolist()
        [2052.0]
    """
    return _add_n(_members(tensors), ())


class AddN(ShardedCell):
    """`add_n` as a Cell, called with a tuple or list of tensors.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.AddN()([ms.Tensor([1, 2]), ms.Tensor([3, 4])]).asnumpy().tolist()
        [4, 6]
    """

    def __init__(self) -> None:
        super().__init__(ADD_N)

    def construct(self, tensors: Sequence[Tensor]) -> Tensor:
        return _add_n(_members(tensors), self._arguments)
