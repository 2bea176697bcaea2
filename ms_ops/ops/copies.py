"""TensorMove and Assign: bit-exact copies, into fresh memory and in place."""

from __future__ import annotations

from typing import Any

from mindspore import Parameter, Tensor, ops

from ..backends.casting import eager_precision
from ..backends.dispatch import bind, eager_call, only_into_a_parameter, run_eagerly
from ..backends.private_api import inplace_copy, is_compiling, is_part_of_another, is_recording_gradients, no_gradients
from ..backends.private_capture import indivisible
from ..core.call import Call
from ..core.declaration import FLOATS, Input, Kernel, Operator, Output, Rule, numbered_axes
from ..core.routes import Aclnn, Routes, composed
from ..parallel.graph import CellOptions, distributed
from ..parallel.sharded_cell import ShardedCell

_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_DTYPES = (*FLOATS, "float64", *_INTEGERS, "bool", "complex64")


def _rule(call: Call) -> Rule:
    dims = numbered_axes(len(call.shape(next(iter(call.inputs)))))
    return Rule(dict.fromkeys(("x", "y", "ref", "value"), dims) | {"done": (1,)}, note="Nothing is broadcast.")


def _move_backward(tensors: Any, settings: Any, y: Tensor, dy: Tensor) -> tuple[Any, ...]:
    return (dy,)


def _assign_backward(tensors: Any, settings: Any, done: Tensor, gradient: Tensor) -> tuple[Any, ...]:
    return None, None


def _copied_in_place(tensors: Any, settings: Any) -> Tensor:
    value = tensors[1].contiguous()  # a transposed view of `ref` would be overwritten while it is read
    inplace_copy(tensors[0], value)
    return value


def _builtin_assign(tensors: Any, settings: Any) -> Tensor:
    return ops.assign(tensors[0], tensors[1])


TENSOR_MOVE = Operator(
    "tensor_move",
    inputs=(Input("x", _DTYPES, range(9), precise=True, saved_for=()),),
    outputs=(Output("y", like="x"),),
    rule=_rule,
    kernel=Kernel("tensor_move"),
    ascend=Routes(Aclnn("aclnnInplaceCopy", "out y, tensor x")),
    backward=_move_backward,
    fresh=True,
)
ASSIGN = Operator(
    "assign",
    inputs=(Input("ref", _DTYPES, range(9), written=True), Input("value", "ref", range(9))),
    outputs=(Output("done", like="ref"),),  # one element, because a primitive must have an output
    rule=_rule,
    kernel=Kernel("assign"),
    ascend=composed(
        "MindSpore's own binding calls aclnnInplaceCopy, because a Custom one would hand CANN an output too many",
        lambda call: _copied_in_place,
    ),
    backward=_assign_backward,
    builtin=lambda call: only_into_a_parameter(call.operator, _builtin_assign),
)
_local_move, _move, _assign = bind(TENSOR_MOVE), distributed(TENSOR_MOVE), distributed(ASSIGN)


def _assign_eagerly(tensors: Any, settings: Any) -> None:
    ref, value = tensors
    if isinstance(ref, Tensor) and is_part_of_another(ref):
        raise ValueError(
            "assign: ref must be a whole tensor, got a view of part of one, or in another order. MindSpore would lose "
            "the write; use `tensor[index] = value`."
        )
    if isinstance(ref, Parameter) and not is_recording_gradients():
        _assign((ref, value), ())
        return
    eager_call(ASSIGN, (ref, value), ())
    # A Custom primitive would write to a copy of a reshaped tensor, and not tell autograd that a saved one has changed.
    with no_gradients():
        ref.copy_(_local_move((value,), ()) if is_part_of_another(value) else value)


@indivisible
def _assigned(ref: Tensor, value: Tensor, arguments: Any) -> Tensor:
    if is_compiling():
        return ops.depend(ref, _assign((ref, value), arguments))
    run_eagerly(ASSIGN, eager_precision(CellOptions(*arguments).cast_to), _assign_eagerly, (ref, value), ())
    return ref


@indivisible
def tensor_move(x: Tensor) -> Tensor:
    """Copies a tensor, bit for bit, into fresh contiguous memory. Its gradient is the identity.

    Args:
        x: Rank 0 to 8. Bool, any integer of 8 to 64 bits, float16, bfloat16, float32, float64 or complex64.

    Returns:
        The copy.

    Raises:
        TypeError: If `x` is not a Tensor of such a dtype.
        ValueError: If the rank is above 8.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.tensor_move(ms.Tensor([1, 2])).asnumpy().tolist()
        [1, 2]
    """
    return _move((x,), ())


@indivisible
def assign(ref: Tensor, value: Tensor) -> Tensor:
    """Overwrites `ref` with `value`. The two may overlap. No gradient reaches `value`.

    Args:
        ref: Eagerly a Tensor that is no slice or transpose of another. In a graph, a Parameter.
            The dtypes are those of `tensor_move`.
        value: The shape and dtype of `ref`. Nothing is broadcast, and only mixed precision casts it.

    Returns:
        `ref`.

    Raises:
        TypeError: If the dtypes differ or are unsupported, or in a graph if `ref` is not a Parameter.
        ValueError: If the shapes differ, or `ref` is such a view.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> step = ms.Parameter(ms.Tensor(0), name="step")
        >>> _ = ms_ops.assign(step, ms.Tensor(5))
        >>> step.item()
        5
    """
    return _assigned(ref, value, ())


class TensorMove(ShardedCell):
    """`tensor_move` as a Cell.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.TensorMove()(ms.Tensor([True])).asnumpy().tolist()
        [True]
    """

    def __init__(self) -> None:
        super().__init__(TENSOR_MOVE)

    def construct(self, x: Tensor) -> Tensor:
        return _move((x,), self._arguments)


class Assign(ShardedCell):
    """`assign` as a Cell, called with `(ref, value)`. For a sharded Parameter, give `shard` that Parameter's layout.

    Examples:
        >>> import mindspore as ms, ms_ops
        >>> ms_ops.nn.Assign()(ms.Parameter(ms.Tensor([0]), name="p"), ms.Tensor([7])).asnumpy().tolist()
        [7]
    """

    def __init__(self) -> None:
        super().__init__(ASSIGN)

    def construct(self, ref: Tensor, value: Tensor) -> Tensor:
        return _assigned(ref, value, self._arguments)

    def on_shards(self, ref: Tensor, value: Tensor) -> Tensor:  # type: ignore[override]
        """Overwrites this rank's shard. Every split is allowed and no rank needs another's."""
        return _assigned(ref, value, self._arguments)
