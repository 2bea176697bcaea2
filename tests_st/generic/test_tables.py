"""The tables cover the whole public API, and the API is the promised one."""

import inspect

import mindspore as ms

import ms_ops
import ms_ops.nn
from ms_ops._core.registry import OPERATORS as DECLARED
from tests_st.cases import OPERATORS
from tests_st.harness.selection import every_operator, small_samples

IN_MODELS = {
    "apply_rotary",
    "ApplyRotary",
    "packed_positions",
    "MoeDispatcher",
    "MoeExperts",
}  # tested in tests_st/models


def public(module, is_wanted):
    return {name for name, value in vars(module).items() if not name.startswith("_") and is_wanted(value)}


def untested(operators):
    functions = public(ms_ops, inspect.isfunction)
    cells = public(ms_ops.nn, lambda value: inspect.isclass(value) and ms.nn.Cell in value.__mro__[1:])
    return (functions | cells) - IN_MODELS - {name for operator in operators for name in (operator.name, operator.cell)}


def test_every_public_function_and_cell_has_cases():
    assert untested(OPERATORS) == set()


@every_operator
def test_table_is_filled_in(operator):
    assert small_samples(operator)
    assert operator.large_samples and operator.series and operator.refusals
    assert not [sample for sample in operator.samples if 0 in sample.sizes]
    assert operator.empty_samples


@every_operator
def test_table_names_the_aclnn_function_that_the_operator_binds(operator):
    binding = DECLARED[f"ms_ops::{operator.name}"].aclnn
    assert operator.aclnn == (binding and binding.function)


@every_operator
def test_signature(operator):
    parameters = inspect.signature(getattr(ms_ops, operator.name)).parameters.values()
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    assert str(bare) == operator.signature


def test_control_a_missing_table_is_noticed():
    assert OPERATORS[0].name in untested(OPERATORS[1:])
