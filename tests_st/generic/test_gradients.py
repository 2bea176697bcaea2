"""Gradients against finite differences of the reference. Gradient operators are differentiated like any other."""

import pytest

from tests_st.harness.controls import CONTROL, WRONG_REFERENCE, wrong_values
from tests_st.harness.jobs import Call, Gradient, calls, calls_in_turn
from tests_st.harness.running import check
from tests_st.harness.selection import every_mode, operators_with, small_samples, spread

differentiable = operators_with("differentiable")


@differentiable
def test_every_small_sample(operator):
    check([Gradient(job) for job in calls(operator, small_samples(operator), operator.float_dtypes[:1])])


@every_mode
@differentiable
def test_every_dtype(operator, mode):
    samples = spread(small_samples(operator), 9 if mode == "pynative" else 3)
    check([Gradient(job) for job in calls_in_turn(operator, samples, operator.float_dtypes)], mode)


@pytest.mark.parametrize("mode", ["pynative", "jit"])
@differentiable
def test_one_input_through_one_output(operator, mode):
    job = Call(operator, operator.typical.filled("float32"))
    check([Gradient(job, slice(0, 1)), Gradient(job, slice(-1, None))], mode)


@every_mode
@differentiable
def test_second_order(operator, mode):
    samples = [operator.typical, *(spread(small_samples(operator), 6) if mode == "pynative" else [])]
    check([Gradient(Gradient(job)) for job in calls(operator, samples, ["float32"])], mode)


@every_mode
@differentiable
def test_recompute(operator, mode):
    check([Gradient(Call(operator, operator.typical.filled("float32")), recompute=True)], mode)


@pytest.mark.parametrize("recompute", [False, True])
def test_control_wrong_gradient(recompute):
    with wrong_values():
        check([Gradient(Call(WRONG_REFERENCE, CONTROL.typical.filled("float32")), recompute=recompute)])


def test_control_wrong_second_order():
    with wrong_values():
        check([Gradient(Gradient(Call(WRONG_REFERENCE, CONTROL.typical.filled("float32"))))])
