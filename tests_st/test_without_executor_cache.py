"""A user can turn off MindSpore's cache of executors. Our launches must stay out of CANN's hash cache then too."""

import json

import pytest

from ms_ops._core.registry import OPERATORS
from tests_st.harness.launching import assert_succeeded, simulate


@pytest.mark.parametrize("soc", ["910B", "950"])
def test_every_function_is_right_and_stays_out_of_the_hash_cache(soc):
    run = simulate("--soc", soc, "-m", "tests_st.ascend.without_executor_cache")
    assert_succeeded(run)
    report = json.loads(run.stdout.splitlines()[-1])
    bindings = [each.aclnn for name, each in OPERATORS.items() if each.aclnn and name.startswith("ms_ops::")]
    ours = {each.function for each in bindings if soc not in each.not_on}
    assert ours <= set(report["launched"])
    assert not (ours - {"aclnnInplaceCopy", "aclnnMul"}) & set(report["hashed"])  # MindSpore launches those too
    assert "aclnnNeg" in report["hashed"], "the control"
