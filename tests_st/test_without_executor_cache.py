"""A user can turn off MindSpore's cache of executors. Our launches must stay out of CANN's hash cache then too."""

import json

import pytest

from ms_ops.core.chips import CHIPS
from ms_ops.core.declaration import OPERATORS
from tests_st.harness.launching import assert_succeeded, simulate


@pytest.mark.parametrize("soc", ["910B", "950"])
def test_every_function_is_right_and_stays_out_of_the_hash_cache(soc):
    run = simulate("--soc", soc, "-m", "tests_st.ascend.without_executor_cache")
    assert_succeeded(run)
    report = json.loads(run.stdout.splitlines()[-1])
    [lacking] = [chip.lacks for chip in CHIPS.values() if chip.name == soc]
    ours = {each.ascend.aclnn.function for each in OPERATORS.values() if each.ascend.aclnn} - set(lacking)
    assert ours <= set(report["launched"])
    assert not (ours - {"aclnnInplaceCopy"}) & set(report["hashed"])  # MindSpore launches copies of its own
    assert "aclnnNeg" in report["hashed"], "the control"
