"""Running the programs of this suite, each of which prints one line of JSON."""

import json
import os

from tests_st.harness.launching import ENVIRONMENT, assert_succeeded, python

_POOL_VARIABLES = ("MS_OPS_NUM_THREADS", "MS_WORKER_NUM", "MS_SCHED_HOST", "MSRUN_CPU_LIST")
CLEAN = {name: value for name, value in ENVIRONMENT.items() if name not in _POOL_VARIABLES}
CPUS = sorted(os.sched_getaffinity(0))


def report_of(program, *arguments, timeout=300, **variables):
    run = python(
        "-m", f"tests_st.stress.programs.{program}", *arguments, timeout=timeout, environment=CLEAN | variables
    )
    assert_succeeded(run)
    return json.loads(run.stdout.splitlines()[-1])
