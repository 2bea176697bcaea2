"""Tensors without elements and empty windows: the shapes are right, and a sum over nothing is zero."""

import numpy as np
import pytest

from tests_st.harness.arrays import assert_close
from tests_st.harness.controls import wrong_values
from tests_st.harness.jobs import Gradient, calls, calls_in_turn
from tests_st.harness.running import check
from tests_st.harness.selection import every_mode, operators_with


@every_mode
@operators_with("empty_samples")
def test_values_and_gradients(operator, mode):
    # The two compiled modes share the samples between them.
    samples = {"jit": operator.empty_samples[::2], "graph": operator.empty_samples[1::2]}.get(mode)
    samples = samples or operator.empty_samples
    jobs = (calls if mode == "pynative" else calls_in_turn)(operator, samples, operator.dtypes)
    if operator.differentiable:
        jobs += [Gradient(job) for job in calls(operator, samples, ["float32"])]
    check(jobs, mode)


def test_control_wrong_empty_shape():
    with pytest.raises(AssertionError):
        assert_close(np.zeros((0, 3), np.float32), np.zeros((0, 4)), "float32")


def test_control_uninitialised_sum():
    with pytest.raises(AssertionError):
        assert_close(np.full(3, np.nan, np.float32), np.zeros(3), "float32")
    with wrong_values():
        assert_close(np.full(3, 1e-3, np.float32), np.zeros(3), "float32")
