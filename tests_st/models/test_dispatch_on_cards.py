"""`MoeDispatcher` under auto-parallel, on two simulated cards."""

import pytest

from tests_st.harness.launching import assert_succeeded, simulate


@pytest.mark.cpu_only  # because it starts the simulator itself
def test_probs_follow_split_rows_and_an_unsharded_dispatcher_warns_once():
    assert_succeeded(simulate("--cards", "2", "-m", "tests_st.models.dispatch_on_cards"))
