"""An absurd id or setting is handled or refused, without taking memory in proportion to it."""

import re

import pytest

from tests_st.stress.children import report_of

ANSWERS = {
    "int32 id": [2, 3, 1],
    "int64 id": [2, 3, 1],
    "num_out_tokens": [2, 1, 3],
    "most experts": [2, 1, 3],
    "afterwards": [2, 1, 3],
}
REFUSALS = {
    "dispatcher id": "RuntimeError: .*routing must be in .*2147483647",
    "long row_range": "ValueError: .*row_range",
    "row_range past int64": "ValueError: .*row_range",
    "negative row_range": "ValueError: .*row_range",
    "far row_range": "ValueError: .*row_range",
    "num_topk": "ValueError: .*num_topk",
    "num_experts": "ValueError: .*num_experts",
    "capacity": "ValueError: .*capacity",
    "capacity past int64": "ValueError: .*capacity",
    "capacity past memory": "(Runtime|Memory)Error: .*[Mm]emory",
}


@pytest.fixture(scope="module")
def outcomes():
    return report_of("absurd", timeout=120)


@pytest.mark.parametrize("name", ANSWERS)
def test_handled(outcomes, name):
    assert outcomes[name] == ANSWERS[name]


@pytest.mark.parametrize("name", REFUSALS)
def test_refused(outcomes, name):
    assert re.match(REFUSALS[name], str(outcomes[name]), re.DOTALL), outcomes[name]


def test_control_the_cap_holds(outcomes):
    assert "MemoryError" in outcomes["control"]
