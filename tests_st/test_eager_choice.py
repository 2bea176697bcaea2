"""Choosing between the launcher and the fallback, the eager suites on the fallback, and MindSpore's profiler."""

import json

import pytest

from tests_st.distributed import on_cpu
from tests_st.distributed.ranks import report
from tests_st.harness.launching import ENVIRONMENT, assert_succeeded, python, simulate
from tests_st.test_distributed import launch_on_cpu, names
from tests_st.test_on_simulator import PYTEST, assert_all_passed, only

_CALLS = """
import importlib.metadata as metadata, sys
if "other" in sys.argv:
    metadata.version = lambda name, version=metadata.version: "2.10.99" if name == "mindspore" else version(name)
import mindspore as ms, ms_ops
print([ms_ops.add_n([ms.Tensor([number])] * 2).item() for number in (1, 2)], "ms_ops._lib.launcher" in sys.modules)
"""
EAGER = "not (jit or graph or compile or dynamic or run_time or trace or vmap or forward_mode or kernel_settings)"


@pytest.mark.parametrize(
    ("variable", "mindspore", "loads_the_launcher", "warnings"),
    [("", "same", True, 0), (" Custom\r", "same", False, 0), ("", "other", False, 1), ("custom", "other", False, 0)],
)
def test_the_choice(variable, mindspore, loads_the_launcher, warnings):
    run = python("-c", _CALLS, mindspore, environment=ENVIRONMENT | {"MS_OPS_EAGER": variable})
    assert_succeeded(run)
    assert run.stdout.splitlines()[-1] == f"[2, 4] {loads_the_launcher}"
    assert run.stderr.count("but 2.10.99 is installed") == warnings


def test_an_unknown_choice_is_refused():
    run = python("-c", "import ms_ops", environment=ENVIRONMENT | {"MS_OPS_EAGER": "fast"})
    assert run.returncode and "MS_OPS_EAGER must be 'launcher' or 'custom', got 'fast'" in run.stderr


@pytest.fixture
def fallback(monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "MS_OPS_EAGER", "custom")


@pytest.mark.usefixtures("fallback")
def test_eager_suites_on_the_fallback_on_cpu(family):
    suites = "tests_st/generic", "tests_st/models", "--ignore=tests_st/generic/test_upstream_examples.py"
    chosen = "-k", EAGER, "-m", "not slow", *only(family)
    assert_all_passed(python("-m", "pytest", "-p", "no:cacheprovider", "-n0", "-q", *suites, *chosen), family)


@pytest.mark.usefixtures("fallback")
def test_eager_suites_on_the_fallback_on_the_simulator(family):
    names = "values", "gradients", "empty", "views", "assign", "library", "mixed_precision", "launcher"
    suites = *(f"tests_st/generic/test_{name}.py" for name in names), "tests_st/models"
    assert_all_passed(simulate(*PYTEST, *suites, "-k", EAGER, *only(family), timeout=1500), family)


@pytest.mark.usefixtures("fallback", "family")
def test_on_shards_on_the_fallback(tmp_path, subtests):
    assert_succeeded(launch_on_cpu(2, tmp_path))
    report(subtests, tmp_path, 2, names(on_cpu.eager_cases(2), on_cpu.PROGRAMS))


_PROFILED = """
import sys, mindspore as ms, ms_ops
from mindspore import profiler
x = ms.ops.ones((1, 2, 4))
written = profiler.tensorboard_trace_handler(sys.argv[1])
with profiler.profile(activities=[profiler.ProfilerActivity.CPU], on_trace_ready=written):
    ms.grad(lambda x: ms.mint.neg(ms_ops.rotary_position_embedding(x, x, x)))(x).asnumpy()
"""


def test_the_profiler_names_each_operator(tmp_path):
    assert_succeeded(python("-c", _PROFILED, tmp_path, cwd=tmp_path))
    [trace] = tmp_path.rglob("trace_view.json")
    events = {event["name"].rpartition("::")[2] for event in json.loads(trace.read_text())}
    assert {"Neg", "rotary_position_embedding", "rotary_position_embedding_grad"} <= events
    assert "add_n" not in events


_TIMED = """
import mindspore as ms, ms_ops
from mindspore._c_expression import _framework_profiler_step_end, _framework_profiler_step_start
ms.set_device("Ascend")
x = ms.ops.ones((1, 2, 4))
_framework_profiler_step_start()
ms_ops.rotary_position_embedding(x, x, x).asnumpy()
_framework_profiler_step_end()
"""


def test_the_hosts_events_on_ascend_name_the_operator(tmp_path, monkeypatch):
    """CANN's part of the profiler is not simulated, so this reads the same events from MindSpore's runtime profiler."""
    monkeypatch.setitem(ENVIRONMENT, "MS_ENABLE_RUNTIME_PROFILER", "1")
    (tmp_path / "timed.py").write_text(_TIMED)
    assert_succeeded(simulate("timed.py", cwd=tmp_path))
    [details] = tmp_path.rglob("RuntimeProfilerDetail*")
    ours = [line for line in details.read_text().splitlines() if "rotary_position_embedding" in line]
    assert all(any(event in line for line in ours) for event in ("RunOp", "DeviceTask", "LaunchTask")), ours
