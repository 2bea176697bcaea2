"""The rule engine as users call it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mindspore import Layout

from ..core.call import TensorSpec, resolve
from ..core.declaration import OPERATORS, Operator, Setting
from ..core.settings import integers, parse_setting, parse_settings, positive
from .engine import Sharding, shard
from .sharded_cell import ShardedCell
from .strategy import Strategy, parse_strategy

_CARDS = Setting("cards", positive)
_SHAPE = Setting("each shape", lambda shape: integers(shape, "a tuple of ints"))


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
    operator: Any,
    shapes: Sequence[Sequence[int] | None],
    in_strategy: Sequence[Any] | None = None,
    out_strategy: Sequence[Any] | None = None,
    *,
    cards: int | None = None,
    partial_inputs: Mapping[str, Sequence[str]] | None = None,
    **settings: Any,
) -> LayoutPlan:
    """Applies an operator's shard rule. It needs no cluster and runs nothing.

    Args:
        operator: A function of `ms_ops`, or a Cell of `ms_ops.nn`, whose settings and strategy are then used.
        shapes: The global shape of each input tensor, in the order of the signature. None for an absent one.
        in_strategy: As for `shard`: a tuple of split counts, a `Layout` or None for each input.
        out_strategy: The same for the outputs.
        cards: How many cards there are. By default, as many as the strategy uses.
        partial_inputs: For an input that is a partial sum, by name, the mesh axes that it is partial over.
        **settings: The function's other arguments, such as `mode`.

    Returns:
        A `LayoutPlan`.

    Raises:
        TypeError: If `operator` is not one of ours, or a strategy or setting has the wrong type.
        ValueError: If the shapes do not fit, or the split would change the result. The message gives the fix.

    Examples:
        >>> import ms_ops
        >>> shapes = [(4, 8, 16, 64), (1, 1, 16, 64), (1, 1, 16, 64)]
        >>> plan = ms_ops.parallel.infer_layout(ms_ops.rotary_position_embedding, shapes, [(2, 1, 4, 1)])
        >>> plan.local_input_shapes[1], plan.partial_gradients[1]
        ((1, 1, 4, 64), ('axis 0',))
    """
    sharding = sharding_of(operator, shapes, (in_strategy, out_strategy), cards, partial_inputs, settings)
    call, declared = sharding.call, sharding.call.operator
    layouts = {name: sharding.mesh.layout(splits) for name, splits in sharding.splits.items()}
    inputs = [each.name for each in declared.inputs_for(len(call.arguments))]
    outputs = [each.name for each in declared.outputs]
    return LayoutPlan(
        inputs=tuple(map(layouts.get, inputs)),
        outputs=tuple(map(layouts.get, outputs)),
        local_input_shapes=tuple(map(sharding.local_shapes.get, inputs)),
        local_output_shapes=tuple(map(sharding.local_shapes.get, outputs)),
        partial_outputs=tuple(map(sharding.partial.get, outputs)),
        partial_gradients=tuple(map(sharding.partial.get, inputs)),
    )


def sharding_of(
    operator: Any,
    shapes: Sequence[Any],
    strategies: tuple[Any, Any],
    cards: int | None,
    partial_inputs: Mapping[str, Sequence[str]] | None,
    settings: dict[str, Any],
) -> Sharding:
    declared, values, strategy = _declaration(operator, shapes, settings)
    if any(each is not None for each in strategies):
        strategy = parse_strategy(declared, *strategies, strategy.per_rank)
    if cards is not None:
        parse_setting(declared.label, _CARDS, cards)
    call = resolve(declared, _specs(declared, shapes), values)
    if unknown := set(partial_inputs or ()) - set(call.inputs):
        call.refuse(f"partial_inputs must name inputs among {list(call.inputs)}, got {sorted(unknown)}")
    partial = {name: (axes,) if isinstance(axes, str) else tuple(axes) for name, axes in (partial_inputs or {}).items()}
    return shard(call, strategy, cards, partial)


def _declaration(
    operator: Any, shapes: Sequence[Any], settings: dict[str, Any]
) -> tuple[Operator, tuple[Any, ...], Strategy]:
    if isinstance(operator, ShardedCell):
        if settings:
            raise TypeError(f"infer_layout: a Cell has its own settings, got {', '.join(settings)} as well")
        return OPERATORS[operator._operator_name], operator._settings, Strategy.loads(operator._strategy)
    ours = getattr(operator, "__module__", "").startswith("ms_ops.")
    candidates = [each for each in OPERATORS.values() if ours and each.label == getattr(operator, "__name__", "")]
    if not candidates:
        raise TypeError(f"infer_layout: operator must be an operator's function or Cell from ms_ops, got {operator!r}")
    # Where several operators serve a function, the tensors that are present pick one.
    present = sum(shape is not None for shape in shapes)
    declared = min(candidates, key=lambda each: (len(each.inputs) != present, each.name != each.label))
    names, parameters = [each.name for each in declared.settings], inspect.signature(operator).parameters
    values = {name: parameters[name].default for name in names} | settings
    if set(values) != set(names) or any(value is inspect.Parameter.empty for value in values.values()):
        raise TypeError(f"infer_layout: the settings of {declared.label} are {names}, got {list(settings)}")
    return declared, parse_settings(declared, list(values.values())), Strategy()


def _specs(operator: Operator, shapes: Sequence[Sequence[int] | None]) -> list[TensorSpec | None]:
    inputs = operator.inputs_for(len(shapes)) if shapes else ()
    if any(shape is not None for shape in shapes[len(inputs) :]):
        raise ValueError(f"infer_layout: {operator.label} takes {len(inputs)} tensors, got {len(shapes)} shapes")
    dtypes: dict[str, str] = {}
    specs: list[TensorSpec | None] = []
    for each, shape in zip(inputs, [*shapes, *[None] * len(inputs)], strict=False):
        dtypes[each.name] = dtypes[each.dtypes] if isinstance(each.dtypes, str) else each.dtypes[0]
        specs.append(
            None if shape is None else TensorSpec(dtypes[each.name], parse_setting("infer_layout", _SHAPE, shape))
        )
    return specs
