"""Values against float64 NumPy, in every mode and dtype, with the inputs left as they were."""

import numpy as np
import pytest

from tests_st.harness.arrays import assert_close, cast, dtype_of, is_float, to_tensor
from tests_st.harness.controls import CONTROL, WRONG_REFERENCE, wrong_values
from tests_st.harness.jobs import Call, calls, calls_in_turn
from tests_st.harness.running import MODES, check, check_inputs_intact, feed
from tests_st.harness.selection import every_mode, every_operator, operators_with


@every_operator
def test_eager(operator):
    check(calls(operator, operator.samples, operator.dtypes))


@pytest.mark.parametrize("mode", ["jit", "graph"])
@every_operator
def test_compiled(operator, mode):
    check(calls_in_turn(operator, operator.samples, operator.dtypes, first=MODES.index(mode)), mode)


@pytest.mark.slow
@pytest.mark.cpu_only
@operators_with("streamed_samples")
def test_larger_than_the_cache(operator):
    for job in calls_in_turn(operator, operator.streamed_samples, ["bfloat16"]):
        check([job])


@every_mode
def test_control_wrong_reference(mode):
    with wrong_values():
        check(calls(WRONG_REFERENCE, [CONTROL.typical], ["float32"]), mode)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("dtype", "last_place"), [("float16", 2.0**-10), ("bfloat16", 2.0**-7)])
def test_control_truncating_is_not_rounding(dtype, last_place):
    exact = np.array([1 + 0.75 * last_place])
    assert_close(cast(exact, dtype), exact, dtype)
    with wrong_values():
        assert_close(cast([1], dtype), exact, dtype)


def test_control_a_large_element_does_not_excuse_small_ones():
    with wrong_values():
        assert_close(cast([100, 0, 0, 0], "bfloat16"), np.array([100, 1, -1, 0.5]), "bfloat16", rounded_once=False)


def test_control_modified_input():
    jobs = [Call(CONTROL, CONTROL.typical.filled("float32"))]
    fed = feed(jobs, lambda array: to_tensor(-array if is_float(dtype_of(array)) else array))
    with pytest.raises(AssertionError, match="bits differ"):
        check_inputs_intact(jobs, fed)
