"""A bad value inside a tensor raises an error that shows the value, and the process stays usable."""

import pytest

from ms_ops.testing.cases import BadContent
from tests_st.cases import OPERATORS
from tests_st.harness.controls import CONTROL
from tests_st.harness.jobs import Call
from tests_st.harness.refusing import mentions, own_words
from tests_st.harness.running import check, run
from tests_st.harness.selection import operators_with

pytestmark = pytest.mark.cpu_only


def check_raises(operator, bad, mode):
    tensor = bad.sample.arguments[bad.argument].copy()
    tensor.flat[-1] = bad.value
    with pytest.raises(Exception) as caught:  # MindSpore chooses the type of a kernel's error
        run([Call(operator, bad.sample.but(**{bad.argument: tensor}).filled("float32"))], mode)
    assert mentions(own_words(caught.value), bad.value), str(caught.value)
    check([Call(operator, bad.sample.filled("float32"))], mode)


@operators_with("bad_contents")
def test_eager(operator):
    for bad in operator.bad_contents:
        check_raises(operator, bad, "pynative")


# One operator per kind of tensor: a graph that fails takes MindSpore three seconds to wind down.
ONE_PER_ARGUMENT = {operator.bad_contents[0].argument: operator for operator in OPERATORS if operator.bad_contents}


@pytest.mark.parametrize("operator", list(ONE_PER_ARGUMENT.values()), ids=repr)
def test_compiled(operator):
    check_raises(operator, operator.bad_contents[0], "jit")


def test_control_a_good_value_does_not_raise():
    bad = CONTROL.bad_contents[0]
    good = BadContent(bad.sample, bad.argument, bad.sample.arguments[bad.argument].flat[-1])
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        check_raises(CONTROL, good, "pynative")
