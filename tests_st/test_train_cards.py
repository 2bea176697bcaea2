"""examples/train_moe.py on 8 simulated cards trains as one CPU process does, and each card does only its part."""

import re

import numpy as np
import pytest

from tests_st.ascend_sim import calls
from tests_st.harness.launching import ENVIRONMENT, ROOT, assert_succeeded, python, simulate

SCRIPT, CONFIG = ROOT / "examples" / "train_moe.py", ROOT / "configs" / "train_cards.yaml"
CARDS, STEPS, TOLERANCE = 8, 20, 1e-3
# One card's share of that config: 3 of 12 sequences, 2 of 4 heads, 2 of 4 experts and 24 of their 48 channels.
QUERIES, EXPERT_WEIGHTS = [3, 2, 16, 8], {(2, 32, 2, 24), (2, 24, 32)}
LEAVING_BYTES = 3 * 16 * 2 * 32 * 4  # a row for each choice of each of its tokens


def edited_config(directory, old, new):
    assert old in CONFIG.read_text()
    path = directory / "config.yaml"
    path.write_text(CONFIG.read_text().replace(old, new))
    return path


def losses(run):
    """Those of the steps, then the held-out one."""
    assert_succeeded(run)
    found = re.findall(r"(?:/\d+  loss|held-out loss) +(\S+)", run.stdout)
    assert len(found) == STEPS + 1, run.stdout
    return np.array(found, float)


def assert_did_only_its_part(log, rank):
    def arguments(function):
        found = [call.arguments for call in log if call.function == function]
        assert len(found) >= STEPS, f"rank {rank} called {function} {len(found)} times"
        return found

    # The forward call may have its heads folded into the batch.
    assert all(np.prod(each["x"]["shape"]) == np.prod(QUERIES) for each in arguments("aclnnRotaryPositionEmbedding"))
    assert all(each["dy"]["shape"] == QUERIES for each in arguments("aclnnRotaryPositionEmbeddingGrad"))
    exchanges = [call for call in log if call.function == "HcclAlltoAllV"][: 4 * STEPS]
    assert {tuple(each.group) for each in exchanges} == {tuple(sorted((rank, rank ^ 2)))}
    assert [each.bytes for each in exchanges[::2]] == [LEAVING_BYTES] * 2 * STEPS
    assert len({each.bytes for each in exchanges[1::2]}) > 1, "the rows that arrive must differ from step to step"
    updated = {tuple(each["inputs"][3]["shape"]) for each in arguments("aclopAdamApplyOneWithDecayAssign")}
    assert {shape for shape in updated if len(shape) >= 3} == EXPERT_WEIGHTS


def test_eight_cards_match_one_process_and_one_that_drops_tokens_does_not(tmp_path):
    run = simulate("--cards", CARDS, "--log", tmp_path, SCRIPT, "--config", CONFIG, cwd=tmp_path)
    on_cards = losses(run)
    # MindSpore itself logs two INFO lines as each rank exits.
    assert set(re.findall(r"^\[rank (\d+)\] (?!\[INFO\])", run.stdout, re.MULTILINE)) == {"0"}
    for rank in range(CARDS):
        assert_did_only_its_part(calls.read(tmp_path, rank), rank)

    in_one_process = losses(python(SCRIPT, "--config", CONFIG, "--single", cwd=tmp_path))
    np.testing.assert_allclose(on_cards[:STEPS], in_one_process[:STEPS], rtol=0, atol=TOLERANCE)
    assert on_cards[-1] == pytest.approx(in_one_process[-1], abs=2 * TOLERANCE)  # It is printed to three places.

    # The same weights and batches, but with a capacity.
    dropping = edited_config(tmp_path, "top_k: 2", "top_k: 2\n  capacity_factor: 0.5")
    wrong = losses(python(SCRIPT, "--config", dropping, "--single", cwd=tmp_path))
    assert np.abs(on_cards - wrong)[:STEPS].max() > TOLERANCE


@pytest.mark.parametrize(
    ("edit", "processes", "options", "message"),
    [
        (("data: 2", "data: 5"), 20, [], "training.batch (12) must be a multiple of parallel.data (5)"),
        (("tensor: 2", "tensor: 3"), 12, [], "model.heads (4) must be a multiple of parallel.tensor (3)"),
        (("hidden: 48", "hidden: 47"), 8, [], "model.expert_hidden (47) must be a multiple of parallel.tensor (2)"),
        (("expert: 2", "expert: 8"), 32, [], "model.experts (4) must be a multiple of parallel.expert (8)"),
        (("expert: 2", "expert: 0"), 8, [], "parallel.expert must be from 1"),
        (None, 4, [], "is 8, but the number of processes is 4; use msrun --worker_num=8"),
        (None, None, [], "is 8, but the number of processes is 1"),
        (None, 8, ["--single"], "--single is for one process"),
        (None, 8, ["--reference"], "--reference is not sharded"),
    ],
)
def test_a_split_that_does_not_fit_is_refused_in_one_line(tmp_path, edit, processes, options, message):
    config = edited_config(tmp_path, *edit) if edit else CONFIG
    environment = ENVIRONMENT | ({"MS_WORKER_NUM": str(processes)} if processes else {})
    run = python(SCRIPT, "--config", config, *options, cwd=tmp_path, environment=environment, timeout=60)
    [error] = run.stderr.splitlines()
    assert run.returncode == 1 and message in error
