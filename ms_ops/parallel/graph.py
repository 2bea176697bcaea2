"""Hands a call to MindSpore's auto-parallel, as a Morph with our layouts around the rank's own work."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import mindspore as ms
from mindspore import ops

from ..backends import carried, casting, dispatch
from ..backends.arity import with_arity
from ..backends.dispatch import Arguments, Launch
from ..backends.inference import Signature, to_mindspore
from ..backends.outputs import padded, unpadded
from ..backends.private_api import (
    Planner,
    dtype_of,
    tensor_to_tuple,
    tensor_type,
    tensors_are_already_local,
    tuple_to_tensor,
)
from ..backends.private_capture import indivisible, is_tracing
from ..backends.tuples import as_tuple, bare_if_single, pairwise
from ..core.call import Call, resolve
from ..core.declaration import Operator
from ..core.precision import Precision
from ..core.settings import parse_settings
from .engine import Sharding, shard
from .groups import group_of, world
from .numbering import check_numbering
from .strategy import Strategy


class CellOptions(NamedTuple):
    """What follows the settings when a Cell makes the call."""

    strategy: str | None = None
    cast_to: str | None = None


@functools.cache
def distributed(operator: Operator) -> Launch:
    """Like `bind`, for tensors as the user's program sees them. CellOptions may follow the settings."""
    count = len(operator.settings)

    def eager(tensors: Any, settings: Any) -> Launch:
        precision = casting.eager_precision(CellOptions(*settings[count:]).cast_to if settings[count + 1 :] else None)
        launch = dispatch.plan_eager(operator, False, tensors, settings[:count], precision)
        if is_tracing():
            return _as_one_graph(run, len(tensors), parse_settings(operator, settings[:count]), precision)
        return launch

    def for_the_cards(arguments: Arguments, settings: Sequence[Any]) -> Launch:
        is_automatic = ms.get_auto_parallel_context("parallel_mode") in ("semi_auto_parallel", "auto_parallel")
        if not is_automatic or tensors_are_already_local():
            return _without_strategy(dispatch.plan_users_call(operator, arguments, settings[:count]), count)
        parsed, strategy = parse_settings(operator, settings[:count]), CellOptions(*settings[count:]).strategy
        call, (rank, size) = resolve(operator, arguments, parsed), world()
        stages = ms.get_auto_parallel_context("pipeline_stages")
        if operator.builtin and (stages > 1 or _searches_recursively()) and not Strategy.loads(strategy).is_given:
            return operator.builtin(call)
        if _searches_recursively():
            call.refuse(
                "MindSpore's search_mode 'recursive_programming' cannot plan an operator that brings its own shard "
                "rule. Use search_mode='sharding_propagation', or parallel_mode='semi_auto_parallel'."
            )
        check_numbering(shard(call, Strategy.loads(strategy), size // stages))
        return _plan(operator, arguments, parsed, strategy, rank, size // stages)

    with_casts = casting.in_graphs(operator, for_the_cards)

    def compiled(arguments: Arguments, settings: Sequence[Any]) -> Launch:
        return with_casts(arguments, settings, CellOptions(*settings[count:]).cast_to)

    run = indivisible(dispatch.launcher(Planner(f"distribute_{operator.name}", eager, compiled)))
    return run


def _searches_recursively() -> bool:
    mode, search = (ms.get_auto_parallel_context(name) for name in ("parallel_mode", "search_mode"))
    return mode == "auto_parallel" and search == "recursive_programming"


@functools.lru_cache(1024)
def _as_one_graph(run: Launch, count: int, settings: tuple[Any, ...], precision: Precision) -> Launch:
    """For a trace, which would record the eager primitives: they have no bprop, and their sizes are fixed."""
    arguments = (*settings, *CellOptions(cast_to=precision.cast_to))

    def call(tensors: Any) -> Any:
        return run(tensors, arguments)

    graph = ms.jit(with_arity(count, call))  # which takes over the amp strategy of its first call
    return casting.shielded(Precision(cast_to=precision.cast_to), lambda tensors, settings: graph(*tensors))


@functools.lru_cache(4096)
def _without_strategy(launch: Launch, count: int) -> Launch:
    def run(tensors: Any, settings: Any) -> Any:
        return launch(tensors, settings[:count])

    return run


@functools.lru_cache(4096)
def _plan(operator: Operator, arguments: Any, settings: Any, strategy: str | None, rank: int, cards: int) -> Launch:
    call = resolve(operator, arguments, settings)
    sharding = shard(call, Strategy.loads(strategy), cards)
    if dispatch.gives_rank_zero(call):  # which also crashes auto-parallel
        return dispatch.as_vectors(distributed(operator), len(settings))
    signature = Signature.of(call, carried.carried_names(call, True))
    pack, unpack, has_variables = carried.packer(signature), signature.unpacker(), bool(signature.carried)
    present = tuple(index for index, spec in enumerate(call.arguments) if spec)
    absent = (None,) * (len(call.arguments) - len(present))
    work = _summed(sharding, rank, cards)

    def local(inputs: Any) -> Any:
        numbers = tensor_to_tuple(inputs[-1]) if has_variables else ()
        return work(inputs[: len(present)] + absent, unpack(numbers))

    shapes = tuple(to_mindspore(sharding.global_shape(name)) for name in call.outputs)
    dtypes = tuple(tensor_type(dtype_of(spec.dtype)) for spec in call.outputs.values())

    def infer_shape(*inputs: Any) -> Any:
        return bare_if_single(shapes)

    def infer_dtype(*inputs: Any) -> Any:
        return bare_if_single(dtypes)

    def layouts(names: Any) -> tuple[ms.Layout, ...]:
        return tuple(sharding.mesh.layout(sharding.splits[name]) for name in names)

    morph = ops.Morph(with_arity(len(present) + has_variables, local), infer_shape, infer_dtype).add_prim_attr(
        "self_define_shard", True
    )
    morph.add_prim_attr("ms_ops_call", f"{signature.dumps()} {strategy}")  # keeps different calls apart
    _declare_effects(morph, operator)
    morph.shard(layouts(call.inputs) + (sharding.mesh.layout(((),)),) * has_variables, layouts(call.outputs))

    def launch(tensors: Any, settings: Any) -> Any:
        inputs = tensors[: len(present)]
        if has_variables:
            inputs = inputs + (tuple_to_tensor(pack(settings), ms.int64),)
        return morph(*inputs)

    return padded(call, launch)


def _declare_effects(morph: ops.Morph, operator: Operator) -> None:
    """A Morph claims every side effect, and a pipeline fails on one whose effects follow those of another stage."""
    morph.del_prim_attr("side_effect_io")
    morph.del_prim_attr("side_effect_backprop")
    if not operator.inputs[0].written:
        morph.del_prim_attr("side_effect_mem")
    if operator.fresh:
        morph.add_prim_attr("side_effect_hidden", True)


def _reduced(result: Any, all_reduce: Any) -> Any:
    return result if all_reduce is None else all_reduce(result)


def _summed(sharding: Sharding, rank: int, cards: int) -> Launch:
    """MindSpore sums the gradients of what is replicated, so only the outputs are left to us."""
    call, first = sharding.call, rank - rank % cards
    work = unpadded(call, sharding.local_launch(rank - first))
    sums = [sharding.partial[name] if 0 not in sharding.local_shapes[name] else () for name in call.outputs]
    if not any(sums) and not sharding.windows:
        return work
    groups = [
        axes and group_of(tuple(first + each for each in sharding.mesh.peers(rank - first, axes))) for axes in sums
    ]
    all_reduces = tuple(ops.AllReduce(group=group) if group else None for group in groups)

    def summed(tensors: Any, settings: Any) -> Any:
        return bare_if_single(pairwise(_reduced, as_tuple(work(tensors, settings)), all_reduces))

    def if_sliced(arguments: Any, settings: Any) -> Launch:
        _check_sliced(call, sharding, [each.shape for each in arguments if each])
        return summed

    return dispatch.launcher(Planner("summed", if_sliced, if_sliced))


def _check_sliced(call: Call, sharding: Sharding, shapes: Sequence[Any]) -> None:
    for name, shape in zip(call.inputs, shapes, strict=True):
        if shape != sharding.local_shapes[name]:
            call.refuse(
                f"{name} reached this rank with shape {shape}, not as a shard of shape {sharding.local_shapes[name]}. "
                "MindSpore shards only the network that is differentiated, so a Cell outside it takes no strategy."
            )
