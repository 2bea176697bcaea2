"""The rule engine as users call it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mindspore import Layout

from .._core.call import TensorSpec, resolve
from .._core.registry import declaration_of
from .._core.schema import Declaration
from .._core.settings import integers, parse_settings, parsed, positive
from .._core.sharding import Sharding, shard
from .._core.strategy import Strategy
from .._runtime.cells import OperatorCell
from .._runtime.layouts import layout_of, parse_strategy


@dataclass(frozen=True)
class LayoutPlan:
    """How a call is spread over the cards. Each tuple has an item per input or output, None for an absent one.

    Attributes:
        inputs: The Layout of each input, inferred ones included.
        outputs: The Layout of each output.
        local_input_shapes: The shape of each input on one card.
        local_output_shapes: The shape of each output on one card.
        partial_outputs: For each output, the mesh axes over which the cards' results have to be summed.
        partial_gradients: For each input, the mesh axes over which the cards' gradients have to be summed.
    """

    inputs: tuple[Layout | None, ...]
    outputs: tuple[Layout | None, ...]
    local_input_shapes: tuple[tuple[int | None, ...] | None, ...]
    local_output_shapes: tuple[tuple[int | None, ...] | None, ...]
    partial_outputs: tuple[tuple[str, ...] | None, ...]
    partial_gradients: tuple[tuple[str, ...] | None, ...]


def infer_layout(
    operator: object,
    shapes: Sequence[Sequence[int] | None],
    in_strategy: Sequence[object] | None = None,
    out_strategy: Sequence[object] | None = None,
    *,
    cards: int | None = None,
    partial_inputs: Mapping[str, Sequence[str]] | None = None,
    **settings: object,
) -> LayoutPlan:
    """Applies an operator's shard rule. It needs no cluster and runs nothing.

    Args:
        operator: Any declared operator, or a Cell of one, whose settings and strategy are then used.
        shapes: The global shape of each input tensor, in the order of the signature. None for an absent one.
        in_strategy: As for `shard`: a tuple of split counts, a `Layout` or None for each input.
        out_strategy: The same for the outputs.
        cards: How many cards there are. By default, as many as the strategy uses.
        partial_inputs: For an input that is a partial sum, by name, the mesh axes that it is partial over.
        **settings: The function's other arguments, such as `mode`.

    Returns:
        A `LayoutPlan`.

    Raises:
        TypeError: If `operator` is not declared, or a strategy or setting has the wrong type.
        ValueError: If the shapes do not fit, or the split would change the result. The message gives the fix.

    Examples:
        >>> import ms_ops
        >>> shapes = [(4, 8, 16, 64), (1, 1, 16, 64), (1, 1, 16, 64)]
        >>> plan = ms_ops.parallel.infer_layout(ms_ops.rotary_position_embedding, shapes, [(2, 1, 4, 1)])
        >>> plan.local_input_shapes[1], plan.partial_gradients[1]
        ((1, 1, 4, 64), ('axis 0',))
    """
    sharding = sharding_of(operator, shapes, (in_strategy, out_strategy), cards, partial_inputs, settings)
    call = sharding.call
    layouts = {name: layout_of(sharding.mesh, splits) for name, splits in sharding.splits.items()}
    inputs = [each.name for each in call.declared_inputs]
    outputs = [each.name for each in call.declared_outputs]
    return LayoutPlan(
        inputs=tuple(map(layouts.get, inputs)),
        outputs=tuple(map(layouts.get, outputs)),
        local_input_shapes=tuple(map(sharding.local_shapes.get, inputs)),
        local_output_shapes=tuple(map(sharding.local_shapes.get, outputs)),
        partial_outputs=tuple(map(sharding.partial.get, outputs)),
        partial_gradients=tuple(map(sharding.partial.get, inputs)),
    )


def sharding_of(
    operator: object,
    shapes: Sequence[Sequence[int] | None],
    strategies: tuple[object, object],
    cards: int | None,
    partial_inputs: Mapping[str, Sequence[str]] | None,
    settings: dict[str, object],
) -> Sharding:
    declared, values, strategy = _declaration(operator, settings)
    if any(each is not None for each in strategies):
        strategy = parse_strategy(declared, *strategies, strategy.per_rank)
    if cards is not None:
        parsed(declared.label, "cards", positive, cards)
    call = resolve(declared, _specs(declared, shapes), values)
    if unknown := set(partial_inputs or ()) - set(call.inputs):
        call.refuse(f"partial_inputs must name inputs among {list(call.inputs)}, got {sorted(unknown)}")
    partial = {name: (axes,) if isinstance(axes, str) else tuple(axes) for name, axes in (partial_inputs or {}).items()}
    return shard(call, strategy, cards, partial)


def _declaration(operator: object, settings: dict[str, object]) -> tuple[Declaration, tuple[object, ...], Strategy]:
    declared = declaration_of(operator, "infer_layout")
    if isinstance(operator, OperatorCell):
        if settings:
            raise TypeError(f"infer_layout: a Cell has its own settings, got {', '.join(settings)} as well")
        return declared, parse_settings(declared, operator._settings), Strategy.loads(operator._strategy)
    names = [each.name for each in declared.settings]
    values = {name: declared.signature.parameters[name].default for name in names} | settings
    if set(values) != set(names) or any(value is inspect.Parameter.empty for value in values.values()):
        raise TypeError(f"infer_layout: the settings of {declared.label} are {names}, got {list(settings)}")
    return declared, parse_settings(declared, list(values.values())), Strategy()


def _specs(operator: Declaration, shapes: Sequence[Sequence[int] | None]) -> list[TensorSpec | None]:
    inputs = operator.inputs_for(max(len(shapes), len(operator.inputs))) if shapes or not operator.list_count else ()
    if any(shape is not None for shape in shapes[len(inputs) :]):
        raise ValueError(f"infer_layout: {operator.label} takes {len(inputs)} tensors, got {len(shapes)} shapes")
    dtypes: dict[str, str] = {}
    specs: list[TensorSpec | None] = []
    for each, shape in zip(inputs, [*shapes, *[None] * len(inputs)], strict=False):
        dtypes[each.name] = dtypes[each.like] if each.like else (each.dtypes or ["float32"])[0]
        sizes = None if shape is None else parsed("infer_layout", "each shape", _sizes, shape)
        specs.append(None if sizes is None else TensorSpec(dtypes[each.name], sizes))
    return specs


def _sizes(shape: object) -> tuple[int, ...]:
    return integers(shape, "a tuple of ints")
