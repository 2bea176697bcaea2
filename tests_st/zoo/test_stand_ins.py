"""Every NumPy stand-in, called through MindSpore on the simulator. The cases are in stand_ins/."""

import json
import re
from types import SimpleNamespace

import pytest

from ms_ops.sim._stand_in import load
from tests_st.ascend_sim import calls
from tests_st.harness.launching import assert_succeeded, simulate

CONTROLS = {"wrong value": "output 0", "wrong gradient": "gradient 0"}


def launch(directory, pattern):
    return simulate(
        f"--log={directory}", "-m", "tests_st.zoo.stand_ins", directory / "failures.json", pattern, timeout=180
    )


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cases")
    run = launch(directory, "^(?!refused)")
    assert_succeeded(run)
    return SimpleNamespace(
        stdout=run.stdout,
        failures=json.loads((directory / "failures.json").read_text()),
        launched={call.function for call in calls.read(directory)},
    )


@pytest.fixture(scope="module")
def refusal(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("refusal"), "print_a_seeded_draw|refused")


def test_values_and_gradients_match_the_reference(cases, subtests):
    for name in sorted(cases.failures.keys() - CONTROLS.keys()):
        with subtests.test(name):
            assert cases.failures[name] is None, cases.failures[name]


@pytest.mark.parametrize("name", CONTROLS)
def test_a_wrong_reference_is_noticed(cases, name):
    assert re.search(f"Not equal to tolerance.*\n{CONTROLS[name]}", cases.failures[name])


def test_every_stand_in_was_launched(cases):
    assert load([]).keys() - cases.launched == set()


def test_at_least_300_of_the_functions_that_mindspore_names_are_simulated():
    run = simulate("--list")
    assert_succeeded(run)
    assert int(re.search(r"(\d+) of the \d+ aclnn", run.stdout + run.stderr)[1]) >= 300


def test_an_argument_that_is_not_implemented_ends_the_run_and_is_named(refusal):
    assert refusal.returncode != 0
    assert re.search("aclnnFlashAttentionScore.*not simulated: realShift", refusal.stdout + refusal.stderr)


def test_a_seed_of_the_older_interface_repeats_in_a_new_process(cases, refusal):
    first, second = (re.search("drawn: .*", run.stdout)[0] for run in (cases, refusal))
    assert first == second
