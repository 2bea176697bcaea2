"""Hands a call to MindSpore's auto-parallel, as a Morph with our layouts around the rank's own work."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence

import mindspore as ms
from mindspore import ops

from .._core.call import Argument, Call, TensorSpec, resolve
from .._core.identity import Identity
from .._core.precision import Precision, cast_arguments
from .._core.schema import PLACEHOLDER, Declaration
from .._core.settings import parse_settings
from .._core.sharding import Sharding, shard
from .._core.strategy import Strategy
from .accumulation import keeping_gradients
from .collectives import group_of, world
from .graph import require_parameters
from .inference import to_mindspore
from .layouts import layout_of
from .local import write_share
from .numbering import check_numbering
from .private_api import dtype_of, tensor_type, tensors_are_already_local
from .source import Source
from .steps import write_steps
from .values import (
    Plan,
    Values,
    bare_if_single,
    cast,
    depend,
    named_results,
    numbered,
    returned,
    settings_from,
    start_plan,
    variables_as_a_tensor,
    verified,
)


def is_on() -> bool:
    is_automatic = ms.get_auto_parallel_context("parallel_mode") in ("semi_auto_parallel", "auto_parallel")
    return is_automatic and not tensors_are_already_local()


def _searches_recursively() -> bool:
    mode, search = (ms.get_auto_parallel_context(name) for name in ("parallel_mode", "search_mode"))
    return mode == "auto_parallel" and search == "recursive_programming"


def plan(
    operator: Declaration,
    arguments: tuple[Argument, ...],
    settings: Sequence[object],
    precision: Precision,
    strategy: str | None,
) -> Plan:
    arguments, casts = cast_arguments(operator, arguments, precision)
    parsed = parse_settings(operator, settings)
    call, (rank, size) = resolve(operator, arguments, parsed), world()
    stages, given = ms.get_auto_parallel_context("pipeline_stages"), Strategy.loads(strategy)
    source, parameters, values = start_plan(call, compiled=True)
    if operator.across_stages and (stages > 1 or _searches_recursively()) and not given.is_given:
        require_parameters(source, call, values)
        results = write_steps(source, call, operator.across_stages, cast(source, values, casts.inputs))
    elif _searches_recursively():
        call.refuse(
            "MindSpore's search_mode 'recursive_programming' cannot plan an operator that brings its own shard "
            "rule. Use search_mode='sharding_propagation', or parallel_mode='semi_auto_parallel'."
        )
    else:
        sharding = shard(call, given, size // stages)
        check_numbering(sharding)
        if size // stages > 1 and not given.is_given and not given.per_rank and _routes_a_layers_tokens(call):
            _warn_of_gathering(operator.label)
        values = keeping_gradients(source, sharding, cast(source, values, casts.inputs))
        morph = _morph(operator, arguments, parsed, strategy, rank, size // stages, operator.revision)
        scalars = _scalars(call)
        inputs = [
            source.call(ops.expand_dims, values[name], "0") if name in scalars else values[name] for name in call.inputs
        ]
        inputs += [variables_as_a_tensor(source, call, values)] if call.variables else []
        results = named_results(source, call.results, source.call(morph, *inputs))
        results |= {name: source.call(ops.squeeze, results[name], "0") for name in results if name in scalars}
    result = returned(source, call, values, cast(source, results, casts.outputs))
    return source.function(f"{operator.label}_plan", parameters, result)


def _routes_a_layers_tokens(call: Call) -> bool:
    """A block that sorts. Whoever calls a bare operator is taken to mean one sort of all tokens."""
    return call.operator.is_only_a_body and bool(call.rule.per_rank) and call.rule.numbering in call.outputs


@functools.cache
def _warn_of_gathering(label: str) -> None:
    warnings.warn(
        f"{label}: without a strategy, every card gathers the tokens of all data-parallel cards and routes them all. "
        "Pass per_rank=True to have each route its own, or call shard() to say how the tokens are split.",
        RuntimeWarning,
        stacklevel=2,
    )


def _scalars(call: Call) -> set[str]:
    """Tensors of rank 0 crash auto-parallel, so they cross the Morph's boundary as vectors."""
    return set() if call.written else {name for name, spec in (call.inputs | call.outputs).items() if spec.shape == ()}


@functools.lru_cache(4096)
def _morph(
    operator: Declaration,
    arguments: tuple[Argument, ...],
    settings: tuple[object, ...],
    strategy: str | None,
    rank: int,
    cards: int,
    revision: int,
) -> ops.Morph:
    call = resolve(operator, arguments, settings)
    sharding, scalars = shard(call, Strategy.loads(strategy), cards), _scalars(call)
    vectors = scalars | ({PLACEHOLDER} if call.written else set())
    source, values = Source(), numbered("t", call.inputs)
    parameters = [*values.values(), *["variables"] * bool(call.variables)]
    values |= {name: source.call(ops.squeeze, values[name], "0") for name in call.inputs if name in scalars}
    results = _write_summed(source, sharding, rank, cards, values | settings_from(source, call, "variables"))
    results |= {name: source.call(ops.expand_dims, results[name], "0") for name in results if name in scalars}
    if call.written and PLACEHOLDER in results:
        placeholder = source.constant(ms.Tensor([0], dtype_of(call.output_dtype(PLACEHOLDER))))
        results[PLACEHOLDER] = source.call(depend, placeholder, results[PLACEHOLDER])
    local = source.function(
        f"{operator.label}_on_a_rank", parameters, bare_if_single(results[name] for name in call.results)
    )

    shapes = [[1] if name in vectors else to_mindspore(sharding.global_shape(name)) for name in call.results]
    dtypes = [tensor_type(dtype_of(call.output_dtype(name))) for name in call.results]

    def infer_shape(*inputs: object) -> object:
        return tuple(shapes) if len(shapes) > 1 else shapes[0]

    def infer_dtype(*inputs: object) -> object:
        return tuple(dtypes) if len(dtypes) > 1 else dtypes[0]

    def layouts(names: Sequence[str | None]) -> tuple[ms.Layout, ...]:
        return tuple(
            layout_of(sharding.mesh, sharding.splits[name] if name and name not in vectors else ((),)) for name in names
        )

    morph = ops.Morph(local, infer_shape, infer_dtype).add_prim_attr("self_define_shard", True)
    # Keeps different calls apart.
    morph.add_prim_attr("ms_ops_call", f"{Identity.of(call).dumps()} {strategy} {revision}")
    _declare_effects(morph, operator)
    morph.shard(layouts([*call.inputs, *[None] * bool(call.variables)]), layouts(call.results))
    return morph


def _declare_effects(morph: ops.Morph, operator: Declaration) -> None:
    """A Morph claims every side effect, and a pipeline fails on one whose effects follow those of another stage."""
    morph.del_prim_attr("side_effect_io")
    morph.del_prim_attr("side_effect_backprop")
    if not operator.is_in_place:
        morph.del_prim_attr("side_effect_mem")
    if operator.fresh:
        morph.add_prim_attr("side_effect_hidden", True)


def _write_summed(source: Source, sharding: Sharding, rank: int, cards: int, values: Values) -> Values:
    """MindSpore sums the gradients of what is replicated, so only the outputs are left to us."""
    call, first = sharding.call, rank - rank % cards
    sums = {
        name: axes for name in call.outputs if (axes := sharding.partial[name]) and 0 not in sharding.local_shapes[name]
    }
    if sums or sharding.windows or sharding.exchange:
        values = verified(source, values, call.inputs, functools.partial(_check_sliced, sharding))
    results = write_share(source, sharding, rank, range(first, first + cards), values)
    for name, axes in sums.items():
        group = group_of(tuple(first + each for each in sharding.mesh.peers(rank - first, axes)))
        results[name] = source.call(ops.AllReduce(group=group), results[name])
    return results


def _check_sliced(sharding: Sharding, arguments: Sequence[TensorSpec]) -> None:
    for name, (_, shape) in zip(sharding.call.inputs, arguments, strict=True):
        if shape != sharding.local_shapes[name]:
            sharding.call.refuse(
                f"{name} reached this rank with shape {shape}, not as a shard of shape {sharding.local_shapes[name]}. "
                "MindSpore shards only the network that is differentiated, so a Cell outside it takes no strategy."
            )
