"""How many threads the pool has, and that it keeps working. native/pool.cc looks for its races."""

import pytest

from tests_st.harness.launching import assert_succeeded, python
from tests_st.stress.children import CLEAN, CPUS, report_of


def threads(cpus=CPUS, **variables):
    report = report_of("thread_count", *cpus, **variables)
    assert report["error"] == ""
    return report["threads"]


@pytest.fixture(scope="module")
def two_cpus():
    if threads() < 2:
        pytest.skip("needs two CPUs, and a quota that allows both")
    return CPUS[:2]


def test_follows_the_affinity(two_cpus):
    assert (threads(two_cpus[:1]), threads(two_cpus)) == (1, 2)


@pytest.mark.parametrize("scheduler", ["127.0.0.1", "localhost", "head-node"])
def test_local_workers_share_the_cores(two_cpus, scheduler):
    assert [threads(two_cpus, MS_WORKER_NUM=count, MS_SCHED_HOST=scheduler) for count in ("1", "2", "64")] == [2, 1, 1]


@pytest.mark.full
def test_workers_of_a_real_msrun_share_the_cores(two_cpus):
    program = "-m", "tests_st.stress.programs.thread_count", *two_cpus
    run = python("-m", "tests_st.distributed.msrun", 2, 200, *program, environment=CLEAN)
    assert_succeeded(run)
    assert run.stdout.count('"threads": 1,') == 2, run.stdout


def test_the_users_count_comes_first():
    assert threads(CPUS[:1], MS_OPS_NUM_THREADS="5", MS_WORKER_NUM="8") == 5


@pytest.mark.parametrize("count", ["0", "-2", "two", "2.5", "1025", "99999999999999999999"])
def test_a_bad_count_is_refused(count):
    assert f"MS_OPS_NUM_THREADS is '{count}'" in report_of("thread_count", MS_OPS_NUM_THREADS=count)["error"]


@pytest.fixture(scope="module")
def in_use():
    return report_of("pool_in_use", MS_OPS_NUM_THREADS="3")


WHOLE_POOL = {"right": True, "cpus": [CPUS, CPUS]}  # The caller is the third thread.


def test_threads_start_on_demand_and_may_use_every_allowed_cpu(in_use):
    assert in_use["before"] == []
    assert in_use["parent"] == WHOLE_POOL


def test_several_python_threads(in_use):
    assert in_use["threads"] == [True] * 8


def test_fork(in_use):
    assert in_use["early child"] == in_use["after"] == WHOLE_POOL
    assert in_use["late child"] == []
