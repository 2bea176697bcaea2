"""The Ascend back end. Each test here starts the simulator; most run other tests inside it."""

import json
import re

import pytest

from ms_ops._core.registry import OPERATORS as DECLARED
from ms_ops._core.routes import EMPTY_INPUT
from tests_st.ascend.detours import CASES
from tests_st.harness.launching import ENVIRONMENT, assert_succeeded, python, simulate

PYTEST = ["-m", "pytest", "-p", "no:cacheprovider", "-n0", "-q", "--device", "Ascend", "-m", "not cpu_only"]
STAND_INS = ["--stand-ins", "tests_st/ascend/stand_ins.py"]
# Compiling is what takes time, so without --full the chips share the variants that compile the same graph. The gradient
# functions are left out of the suites that differentiate them again; every backward pass still runs them.
_REPEATS = "(_grad- and (second_order or recompute or (test_gradients and unknown))) or strided or offset]"
LEFT_OUT = {
    "910B": f"graph] or unknown_rank or {_REPEATS}",
    "950": f"jit] or unknown_sizes or recompute or test_views or test_dispatcher or {_REPEATS}",
}
# The other generic suites end before a device is reached.
SUITES = {
    "values": ["values", "empty", "views", "properties", "field_cases", "assign", "library", "launcher"],
    "upstream examples": ["upstream_examples"],  # apart, because they are skipped without their data
    "gradients": ["gradients"],
    "models": [],
    "dynamic shapes": ["dynamic_shapes"],
    "mixed precision": ["mixed_precision", "long_lists"],
}


def only(family):
    return [f"--family={family.name}"] if family else []


def assert_all_passed(run, family=None):
    if family and run.returncode == pytest.ExitCode.NO_TESTS_COLLECTED:
        pytest.skip(f"these suites have no test of {family.name}")
    assert_succeeded(run)
    summary = run.stdout.splitlines()[-1]
    if "skipped" in summary:
        pytest.skip(" ".join(line for line in run.stdout.splitlines() if line.startswith("SKIPPED")))
    assert re.search(r"\d+ passed", summary), summary


@pytest.mark.parametrize("group", SUITES)
@pytest.mark.parametrize("soc", LEFT_OUT)
def test_generic_suites(soc, group, request, family):
    files = [f"tests_st/generic/test_{name}.py" for name in SUITES[group]] or ["tests_st/models"]
    chosen = [] if request.config.getoption("--full") else ["-k", f"not ({LEFT_OUT[soc]})"]
    assert_all_passed(simulate("--soc", soc, *PYTEST, *chosen, *only(family), *files, timeout=1500), family)


def test_generic_suites_on_a_card(request):
    if not request.config.getoption("--card"):
        pytest.skip("needs an Ascend card: pass --card on a machine that has one")
    assert_all_passed(python(*PYTEST, "tests_st/generic", "tests_st/models", timeout=7200))


@pytest.mark.parametrize("soc", LEFT_OUT)
def test_routes_and_arguments(soc, family):
    assert_all_passed(simulate("--soc", soc, *STAND_INS, *PYTEST, *only(family), "tests_st/ascend"), family)


def test_prototypes_without_the_executor_cache(monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "WITHOUT_EXECUTOR_CACHE", "1")
    assert_all_passed(simulate(*STAND_INS, *PYTEST, "tests_st/ascend/test_prototypes.py"))


@pytest.mark.parametrize("soc", LEFT_OUT)
@pytest.mark.usefixtures("family")
def test_each_detour_is_needed(soc):
    run = simulate("--soc", soc, "-m", "tests_st.ascend.detours", soc)
    assert_succeeded(run)
    outcomes = json.loads(run.stdout.splitlines()[-1])
    assert outcomes["control"][0] == 0, outcomes["control"]
    for case, (status, errors) in zip([case for case in CASES if case.chip == soc], outcomes["without"], strict=True):
        assert status != 0 and re.search(case.fails_with, errors), f"{case} must fail with {case.fails_with}:\n{errors}"


def test_each_detour_has_a_case():
    ours = [operator for name, operator in DECLARED.items() if name.startswith("ms_ops::")]
    declared = {detour.name for operator in ours for detour in operator.detours} | {EMPTY_INPUT}
    assert declared == {case.detour for case in CASES}


@pytest.mark.parametrize(("options", "is_steady"), [([], True), (["--fallback"], False)])
@pytest.mark.parametrize("setting", ["row_range", "actual_seq_len"])
def test_memory_is_steady_while_a_setting_changes(setting, options, is_steady):
    run = simulate("-m", "tests_st.ascend.memory", setting, *options)
    assert_succeeded(run)
    assert (int(run.stdout.splitlines()[-1]) < 1000) == is_steady, run.stdout


def test_check_passes_on_a3_with_a_cann_that_has_no_add_n(tmp_path):
    run = simulate("--soc", "910_93", "--cann", "9.0.0", "-m", "ms_ops", "check", "--device", "Ascend", cwd=tmp_path)
    assert_succeeded(run)
    lines = [r"chip: +910_93", r"CANN: +9\.0\.0", "aclnnMoeTokenPermute signature +ok", "All checks passed"]
    lines += [
        " +add_n on Ascend 910_93 takes the detour 'MindSpore's AddN': .*",
        "rotary.* past the stride .*, eager +ok",
    ]
    for line in lines:
        assert re.search(f"^{line}$", run.stdout, re.MULTILINE), f"{line}\n{run.stdout}"
    assert not list(tmp_path.iterdir())
