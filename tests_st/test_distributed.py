"""Launches under msrun: auto-parallel on simulated cards, and `on_shards` on real CPU ranks.

A launch is slow, so there is one per card count. The ranks make the comparisons, and each is a subtest here.
"""

import json

import psutil
import pytest

from tests_st.distributed import on_cpu, programs
from tests_st.distributed.cases import CASES, cases_on
from tests_st.distributed.grid import MESHES
from tests_st.distributed.ranks import report
from tests_st.harness.launching import assert_succeeded, python, simulate

_TIMEOUT = 400


def names(cases, functions):
    return [*map(repr, cases), *(function.__name__ for function in functions)]


def test_every_mesh_is_used():
    assert {case.mesh for case in CASES} == set(MESHES)


@pytest.mark.parametrize("cards", sorted({grid.cards for grid in MESHES.values()}))
@pytest.mark.usefixtures("family")
def test_auto_parallel_gives_the_numbers_of_one_card(cards, tmp_path, subtests):
    working_directory = tmp_path / "empty"
    working_directory.mkdir()
    program = "-m", "tests_st.distributed.on_cards", tmp_path
    assert_succeeded(simulate(f"--cards={cards}", *program, cwd=working_directory, timeout=_TIMEOUT))
    report(subtests, tmp_path, cards, names(cases_on(cards), programs.PROGRAMS if cards == 2 else ()))
    assert not list(working_directory.iterdir())


def launch_on_cpu(cards, directory, *flags):
    program = "-m", "tests_st.distributed.on_cpu", directory, *flags
    return python("-m", "tests_st.distributed.msrun", cards, _TIMEOUT, *program, cwd=directory, timeout=_TIMEOUT + 60)


@pytest.mark.usefixtures("family")
def test_on_shards_on_four_cpu_ranks(tmp_path, subtests):
    assert_succeeded(launch_on_cpu(4, tmp_path))
    report(subtests, tmp_path, 4, names(on_cpu.eager_cases(4), on_cpu.PROGRAMS))


@pytest.mark.quick
@pytest.mark.usefixtures("family")
def test_on_shards_on_two_cpu_ranks_and_then_a_rank_that_dies(tmp_path, subtests):
    run = launch_on_cpu(2, tmp_path, "--then-fail")
    summary, _, log = run.stderr.partition("Its log ends:")
    assert run.returncode == 3 and "rank 1 failed" in summary and on_cpu.LAST_WORDS in log, run.stderr
    assert not any(psutil.pid_exists(int((tmp_path / f"{rank}.pid").read_text())) for rank in range(2))
    report(subtests, tmp_path, 2, names(on_cpu.eager_cases(2), on_cpu.PROGRAMS))


def test_one_rank_of_512_compiles_at_a_real_models_sizes(tmp_path):
    run = simulate("-m", "tests_st.distributed.compile_only", cwd=tmp_path, timeout=_TIMEOUT)
    assert_succeeded(run)
    assert json.loads(run.stdout.splitlines()[-1]) == {
        "first": [64, 128, 4096, 64],
        "second": [262144, 7168],
        "cos": [1, 1, 1024, 64],
        "sin": [1, 1, 1024, 64],
        "indices": [16384, 8],
        "probs": [16384, 8],
    }


def test_outsiders_operators_on_two_cards():
    run = simulate("--cards=2", "-m", "tests_st.distributed.outsiders")
    assert_succeeded(run)
    reports = [json.loads(line.partition("] ")[2]) for line in run.stdout.splitlines() if "on_shards" in line]
    assert len(reports) == 2
    for errors in reports:
        assert errors["on_shards"] < 1e-5 and errors["graph"] < 1e-5 and errors["control"] > 0.1, errors
        assert errors["1 and 1.0"] < 1e-5, errors
