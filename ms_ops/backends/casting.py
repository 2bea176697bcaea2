"""Carries out the mixed-precision contract, eagerly and in graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mindspore import Parameter

from ..core.call import Argument
from ..core.declaration import Operator
from ..core.precision import Casts, Precision, casts_for
from ..core.routes import Launch
from .private_api import Planner, dtype_of
from .private_precision import eager_cast_dtype, is_promoting_eagerly, is_promoting_in_a_graph, without_casts
from .tuples import as_tuple, bare_if_single, pairwise

NOTHING_ON = Precision()


def eager_precision(cast_to: str | None = None) -> Precision:
    """`cast_to` is a Cell's own dtype, which goes before that of the Cells around it."""
    if cast_to := cast_to or eager_cast_dtype():
        return Precision(cast_to=cast_to)
    return Precision(promotes=True) if is_promoting_eagerly() else NOTHING_ON


def _cast(tensor: Any, dtype: Any) -> Any:
    return tensor if dtype is None or tensor is None else tensor.astype(dtype)


def with_casts(casts: Casts | None, launch: Launch) -> Launch:
    if casts is None:
        return launch
    inputs, outputs = (tuple(name and dtype_of(name) for name in names) for names in casts)

    def cast_around(tensors: Any, settings: Any) -> Any:
        results = launch(pairwise(_cast, tensors, inputs), settings)
        return bare_if_single(pairwise(_cast, as_tuple(results), outputs))

    return cast_around


def shielded(precision: Precision, launch: Launch) -> Launch:
    """Eagerly MindSpore would cast the inputs of every primitive, after we have planned for their dtypes."""
    if precision == NOTHING_ON:
        return launch

    def launch_shielded(tensors: Any, settings: Any) -> Any:
        with without_casts():
            return launch(tensors, settings)

    return launch_shielded


def in_graphs(
    operator: Operator, plan: Callable[[tuple[Argument, ...], Sequence[Any]], Launch]
) -> Callable[[tuple[Argument, ...], Sequence[Any], str | None], Launch]:
    """`plan`, for arguments that may need casts. The third argument is the dtype of a Cell that is cast."""

    def plan_under(precision: Precision, arguments: tuple[Argument, ...], settings: Sequence[Any]) -> Launch:
        casts = casts_for(operator, arguments, precision)
        return with_casts(casts, plan(casts.applied_to(arguments) if casts else arguments, settings))

    def plan_as_told(arguments: tuple[Argument, ...], told: Sequence[Any]) -> Launch:
        promotes, parameters, *settings = told
        return plan_under(Precision(promotes=promotes, parameters=parameters), arguments, settings)

    planner = Planner(f"cast_for_{operator.name}", plan_as_told, plan_as_told)

    def ask_the_graph(tensors: Any, settings: Any) -> Any:
        parameters: tuple[bool, ...] = ()
        for tensor in tensors:
            parameters = parameters + (isinstance(tensor, Parameter),)
        return planner((is_promoting_in_a_graph(), parameters) + settings, *tensors)(tensors, settings)

    def plan_with_casts(arguments: tuple[Argument, ...], settings: Sequence[Any], cast_to: str | None) -> Launch:
        if cast_to:
            return plan_under(Precision(cast_to=cast_to), arguments, settings)
        is_mixed = casts_for(operator, arguments, Precision(promotes=True)) is not None
        return ask_the_graph if is_mixed else plan(arguments, settings)

    return plan_with_casts
