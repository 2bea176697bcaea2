"""The call log shows which function did the work, and the INFO log shows why."""

import collections
import logging
import re

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from ms_ops._core.registry import OPERATORS as DECLARED
from ms_ops._runtime import eager, graph, launch_plans, launcher, routing
from ms_ops._runtime.ascend.target import this_target
from ms_ops.testing.cases import Random, Sample
from tests_st.ascend.detours import CASES
from tests_st.ascend_sim.calls import fail_next, recording
from tests_st.cases import BY_NAME
from tests_st.harness.jobs import Call, calls
from tests_st.harness.running import check
from tests_st.harness.selection import every_operator, operators_with

OURS = {each.aclnn.function for each in DECLARED.values() if each.aclnn} - {"aclnnInplaceCopy"}


def forget_plans():
    for cache in (launch_plans.launcher_of, eager._fallback_plan, graph._plan, routing._report_once):
        cache.cache_clear()


Seen = collections.namedtuple("Seen", "functions detours")


@pytest.fixture
def observe(caplog):
    """The functions that an action launches and the detours that it logs."""
    caplog.set_level(logging.INFO, "ms_ops")

    def run(action):
        caplog.clear()
        with recording() as launches:
            action()
        detours = [record.args[2] for record in caplog.records if record.name == "ms_ops"]
        return Seen([launch.function for launch in launches], detours)

    return run


def checked_afresh(job, mode="pynative"):
    forget_plans()
    return lambda: check([job], mode)


@operators_with("aclnn")
def test_the_named_function_works_alone_unless_a_detour_is_logged(operator, observe):
    seen = [observe(checked_afresh(job)) for job in calls(operator, operator.samples, operator.dtypes)]
    direct = [functions for functions, detours in seen if not detours]
    assert all(functions == [operator.aclnn] for functions in direct)
    assert bool(direct) != (this_target().chip in DECLARED[f"ms_ops::{operator.name}"].aclnn.not_on)


@pytest.mark.parametrize("mode", ["pynative", "jit"])
@pytest.mark.parametrize(
    ("x", "table"),
    [((2, 4, 16, 64), (1, 1, 16, 64)), ((2, 16, 4, 64), (1, 16, 1, 64)), ((16, 2, 4, 64), (16, 1, 1, 64))],
)
def test_a_transformers_rope_takes_no_detour(x, table, mode, observe):
    sample = Sample(x=Random(*x), cos=Random(*table), sin=Random(*table))
    job = Call(BY_NAME["rotary_position_embedding"], sample.filled("bfloat16"))
    assert observe(checked_afresh(job, mode)) == (["aclnnRotaryPositionEmbedding"], [])


def test_assign_in_a_graph_only_copies(observe):
    """Eagerly, MindSpore copies the memory without any aclnn function."""
    [job] = calls(BY_NAME["assign"], [BY_NAME["assign"].typical], ["bfloat16"])
    assert set(observe(checked_afresh(job, "jit")).functions) == {"aclnnInplaceCopy"}


@every_operator
def test_empty_tensors_never_reach_our_functions(operator):
    with recording() as launches:
        check(calls(operator, operator.empty_samples, operator.dtypes[:1]))
    tensors = [each for launch in launches if launch.function in OURS for each in launch.arguments.values()]
    assert not [each for each in tensors if isinstance(each, dict) and 0 in each["shape"]]


def test_each_detour_is_right_and_logged_once(observe, subtests):
    for case in [case for case in CASES if case.chip == this_target().chip]:
        with subtests.test(repr(case)):
            forget_plans()
            assert observe(case.run).detours.count(case.detour) == 1
            assert observe(case.run).detours == []


def test_a_cann_error_names_the_operator_and_the_meaning(capfd):
    tokens, experts = ms.Tensor(np.ones((3, 77), np.float32)), ms.Tensor([0, 1, 0], ms.int32)
    fail_next("aclnnMoeTokenPermute", 561002)
    message = "ms_ops.moe_token_permute: aclnnMoeTokenPermute returned 561002 (ACLNN_ERR_INNER_TILING_ERROR"
    with pytest.raises(RuntimeError, match=re.escape(message)):
        ms_ops.moe_token_permute(tokens, experts)[0].asnumpy()
    fail_next("aclnnMoeTokenPermute", 561002)
    with launcher.choosing(launcher.FALLBACK), pytest.raises(RuntimeError, match="aclnnMoeTokenPermute"):
        ms_ops.moe_token_permute(tokens, experts)[0].asnumpy()
    assert message in capfd.readouterr().err  # MindSpore's own error for a Custom primitive has neither
    assert ms_ops.moe_token_permute(tokens, experts)[1].asnumpy().tolist() == [0, 2, 1]
