"""Runs what each family's `cases.py` lists for this command through `check_operator`."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence

from ..testing import check_operator
from ..testing.cases import MachineCheck, OperatorCases, families

# The dtype of the tensors, and that of the model around the operator.
_MIXED_PRECISION = (("float32", "float16"), ("float16", "float32"))


def _listed() -> list[tuple[OperatorCases, MachineCheck]]:
    operators = [operator for family in families().values() for operator in family.OPERATORS]
    return [(operator, check) for operator in operators for check in operator.machine_checks]


def checks(device: str) -> Iterator[tuple[str, Sequence[str], Callable[[str], str | None]]]:
    """A label, the modes, and a function that says what is wrong in a mode."""
    listed = sorted(_listed(), key=lambda pair: pair[1].large)
    runs: list[tuple[OperatorCases, MachineCheck, str | None]] = [
        (operator, check, None) for operator, check in listed if device == "Ascend" or not check.ascend_only
    ]
    for dtype, model in _MIXED_PRECISION:
        runs += [(operator, each._replace(dtype=dtype, calls=1), model) for operator, each in listed if not each.large]
    for operator, check, cast_to in runs:
        label = " ".join(filter(None, (operator.name, check.variant, cast_to and f"in a {cast_to} model")))
        yield label, check.modes, functools.partial(_problem, operator, check, cast_to)


def _problem(operator: OperatorCases, check: MachineCheck, cast_to: str | None, mode: str) -> str | None:
    function = getattr(importlib.import_module(operator.module), operator.name)
    samples = [sample.filled(check.dtype) for sample in check.samples]
    try:
        check_operator(
            function,
            samples,
            operator.reference,
            checks=[mode],
            gradients=check.gradients,
            calls=check.calls,
            cast_to=cast_to,
        )
    except AssertionError as error:  # The report goes on to the other operators.
        return str(error.__cause__)
    return None
