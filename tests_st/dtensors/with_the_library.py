"""The adapter on HyperParallel itself, for `make test-hyper-parallel`, which names its folder in HYPER_PARALLEL."""

import os
import pickle
from pathlib import Path

import pytest

from tests_st.distributed.ranks import report
from tests_st.dtensors import on_ranks, sweep
from tests_st.harness.launching import ENVIRONMENT, ROOT, assert_succeeded, python, simulate

_TIMEOUT = 900


@pytest.mark.parametrize(("device", "cards"), [("CPU", 2), ("Ascend", 2), ("Ascend", 4), ("Ascend", 8)])
def test_every_placement_is_right_or_refused(device, cards, tmp_path, subtests, monkeypatch):
    folder = Path(os.environ["HYPER_PARALLEL"]).resolve()
    assert (folder / "hyper_parallel").is_dir(), f"{folder} is no checkout of HyperParallel"
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", os.pathsep.join(map(str, (ROOT, folder))))
    program = "-m", "tests_st.dtensors.on_ranks", device, tmp_path
    if device == "CPU":
        run = python("-m", "tests_st.distributed.msrun", cards, _TIMEOUT, *program, cwd=tmp_path, timeout=_TIMEOUT + 60)
    else:
        run = simulate(f"--cards={cards}", *program, cwd=tmp_path, timeout=_TIMEOUT)
    assert_succeeded(run)
    report(subtests, tmp_path, cards, [each.__name__ for each in on_ranks.programs(device, cards)])
    by_rank = [pickle.loads((tmp_path / f"{rank}.pickle").read_bytes()) for rank in range(cards)]
    counts = []
    for call, *shares in zip(sweep.calls_on(cards), *by_rank, strict=True):
        with subtests.test(call.label):
            counts.append(sweep.Trial(call).judge_all(shares))
    right, refused = map(sum, zip(*counts, strict=True))
    print(f"\n{cards} ranks on {device}: {right} placements are right, and {refused} are refused")
