"""Cells compute what their functions do, survive copying, hold no parameters and refuse bad settings at once."""

import copy
import pickle

import ms_ops.nn
from tests_st.harness.controls import CONTROL, WRONG_REFERENCE, wrong_values
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.refusing import refused
from tests_st.harness.running import check
from tests_st.harness.selection import every_mode, operators_with, spread

with_cell = operators_with("cell")


def cell_for(operator, sample):
    settings = {name: value for name, value in sample.arguments.items() if name not in operator.tensor_arguments}
    return getattr(ms_ops.nn, operator.cell)(**settings)


def call_of(operator, sample, cell):
    return Call(operator, sample.filled("float32"), cell)


def copies(cell):
    return [copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))]


@every_mode
@with_cell
def test_values_and_gradient(operator, mode):
    samples = [operator.typical, *(operator.samples if mode == "pynative" else spread(operator.samples, 4))]
    jobs = [call_of(operator, sample, cell_for(operator, sample)) for sample in samples]
    check(jobs + [Gradient(job) for job in jobs[:1] if job.differentiable], mode)


@every_mode
@with_cell
def test_copies_made_before_and_after_a_call(operator, mode):
    for sample in spread(operator.samples[::-1], 2):
        cell = cell_for(operator, sample)
        before = copies(cell)
        check([call_of(operator, sample, cell)], mode)
        check([call_of(operator, sample, twin) for twin in before + copies(cell)], mode)


@with_cell
def test_adds_nothing_to_a_checkpoint(operator):
    cell = cell_for(operator, operator.typical)
    check([call_of(operator, operator.typical, cell)])
    assert not list(cell.get_parameters())
    assert not cell.state_dict()


@with_cell
def test_constructor_refuses_bad_settings(operator, subtests):
    for refusal in operator.refusals:
        if refusal.changes.keys().isdisjoint(operator.tensor_arguments):
            with subtests.test(repr(refusal)), refused(operator, refusal):
                cell_for(operator, operator.typical.but(**refusal.changes))


def test_control_wrong_reference():
    with wrong_values():
        check([call_of(WRONG_REFERENCE, CONTROL.typical, cell_for(CONTROL, CONTROL.typical))])
