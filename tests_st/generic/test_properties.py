"""Seeded random shapes and settings."""

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests_st.harness.controls import WRONG_REFERENCE, wrong_values
from tests_st.harness.jobs import Call
from tests_st.harness.running import check
from tests_st.harness.selection import every_operator


def check_random_samples(operator, phases=(Phase.generate, Phase.shrink)):
    @settings(
        max_examples=40,
        derandomize=True,
        database=None,
        deadline=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.composite(lambda draw: operator.drawn(draw, st))(), st.sampled_from(operator.dtypes))
    def matches_the_reference(sample, dtype):
        check([Call(operator, sample.filled(dtype))])

    matches_the_reference()


@every_operator
def test_random_samples(operator):
    check_random_samples(operator)


def test_control_wrong_reference():
    with wrong_values():
        check_random_samples(WRONG_REFERENCE, phases=[Phase.generate])
