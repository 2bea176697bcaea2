"""Inputs that are views: transposed, strided, or starting at an odd address."""

import numpy as np
import pytest

from ms_ops.testing._arrays import offset, strided, transposed
from tests_st.harness.arrays import to_tensor
from tests_st.harness.controls import CONTROL, wrong_values
from tests_st.harness.jobs import Gradient, calls
from tests_st.harness.running import build, check, check_results, feed, read
from tests_st.harness.selection import every_operator, operators_with, spread

every_view = pytest.mark.parametrize("view", [transposed, strided, offset])


@every_view
def test_the_views_are_not_plain_tensors(view):
    tensor = view(np.ones((2, 3), np.float32))
    assert not tensor.is_contiguous() or tensor.storage_offset()


@every_view
@every_operator
def test_values(operator, view):
    check(calls(operator, [operator.typical, *spread(operator.samples, 4)], operator.dtypes), make_tensor=view)


@every_operator
def test_views_passed_to_a_graph(operator):
    views = [transposed, strided, offset]
    jobs = calls(operator, [operator.typical] * len(views), ["float32"])
    fed = [tensor for job, view in zip(jobs, views, strict=True) for tensor in feed([job], view)]
    check_results(jobs, read(build(jobs, "jit")(*fed)))


@every_view
@operators_with("differentiable")
def test_gradients(operator, view):
    check([Gradient(job) for job in calls(operator, [operator.typical], ["float32"])], make_tensor=view)


def test_control_ignoring_the_strides():
    with wrong_values():
        check(calls(CONTROL, [CONTROL.typical], ["float32"]), make_tensor=lambda a: to_tensor(a.T.reshape(a.shape)))
