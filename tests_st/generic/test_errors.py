"""Bad arguments get a TypeError or ValueError that names the function and the argument, before any kernel runs."""

import pytest

from ms_ops.testing.cases import Random, Refusal
from tests_st.harness.controls import CONTROL
from tests_st.harness.jobs import Call
from tests_st.harness.refusing import mentions, own_words, refused
from tests_st.harness.running import build, build_dynamic, check, context_for, feed, read, unknown_rank
from tests_st.harness.selection import every_operator, operators_with


def refusals_of(operator):
    """The table's refusals, and those that hold for any tensor argument."""
    refusals = list(operator.refusals)
    for name in operator.tensor_arguments:
        refusals.append(Refusal(TypeError, **{name: "text"}))
        value = operator.typical.arguments[name]
        if isinstance(value, Random) and "float64" not in operator.dtypes:
            refusals.append(Refusal(TypeError, **{name: Random(*value.shape, dtype="float64")}))
    return refusals


def spoiled(operator, refusal):
    return [Call(operator, operator.typical.but(**refusal.changes).filled("float32"))]


def check_eager(operator, refusal):
    jobs = spoiled(operator, refusal)
    function, fed = build(jobs, "pynative"), feed(jobs)
    with refused(operator, refusal):
        function(*fed)  # The result is never read, so an error from a kernel would not arrive.


@every_operator
def test_eager(operator, subtests):
    # The good call goes first, so that a cache which takes True for 1, or 2.0 for 2, shows.
    good = [Call(operator, sample.filled("float32")) for sample in (operator.typical, *operator.samples[:8])]
    check(good)
    for refusal in refusals_of(operator):
        with subtests.test(repr(refusal)):
            check_eager(operator, refusal)
    check(good)


@every_operator
def test_at_compile_time(operator, subtests):
    one_of_each_kind = {(refusal.argument, refusal.error): refusal for refusal in reversed(refusals_of(operator))}
    with context_for("graph"):
        for refusal in one_of_each_kind.values():
            jobs = spoiled(operator, refusal)
            with subtests.test(repr(refusal)), refused(operator, refusal):
                build(jobs, "graph").compile(*feed(jobs))


# One call per forward operator: a graph that fails takes MindSpore three seconds to wind down.
@operators_with("cell")
def test_shapes_that_are_only_known_at_run_time(operator):
    of_values = [refusal for refusal in operator.refusals if refusal.error is ValueError]
    refusal = [refusal for refusal in of_values if refusal.argument in operator.tensor_arguments][-1]
    jobs = spoiled(operator, refusal)
    with context_for("graph"), pytest.raises((ValueError, RuntimeError)) as caught:
        read(build_dynamic(jobs, unknown_rank)(*feed(jobs)))
    assert mentions(own_words(caught.value), refusal.argument), own_words(caught.value)


def test_control_a_good_call_is_not_a_refusal():
    name = CONTROL.tensor_arguments[0]
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        check_eager(CONTROL, Refusal(ValueError, **{name: CONTROL.typical.arguments[name]}))


def test_control_a_vague_message():
    refusal = CONTROL.refusals[0]
    with pytest.raises(AssertionError, match="not in the message"), refused(CONTROL, refusal):
        raise refusal.error(f"{CONTROL.name}: bad input\n-----\n{refusal.argument}")
