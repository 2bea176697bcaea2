"""Whole jobs under mindformers' Trainer on simulated cards, in float32, with the adapter and without it."""

import re

import numpy as np
import pytest
import yaml

from tests_st.ascend_sim import calls
from tests_st.harness.launching import ROOT, assert_succeeded, simulate

STEPS = 8
# mindformers rounds attention's inputs to half precision even here, so the last bit of a sum can reroute a token.
TOLERANCE = 2e-3
SHIPPED = yaml.safe_load((ROOT / "configs/train_zoo.yaml").read_bytes())
IN_FLOAT32 = {"model": {"model_config": {"compute_dtype": "float32"}}}
ROPE = {"aclnnRotaryPositionEmbedding", "aclnnRotaryPositionEmbeddingGrad"}
MOE = {f"aclnnMoeToken{name}{grad}" for name in ("Permute", "Unpermute") for grad in ("", "Grad")}

# The number of cards, and what differs from the shipped job.
JOBS = {
    "pipeline and expert parallelism": (4, {}),
    "expert parallelism with accumulation": (
        2,
        {
            "parallel_config": {"pipeline_stage": 1, "micro_batch_num": 1},
            "runner_config": {"gradient_accumulation_steps": 2},
        },
    ),
}


def merged(job, changes):
    return job | {key: merged(job[key], new) if isinstance(new, dict) else new for key, new in changes.items()}


def train(folder, cards, changes, *options):
    """The losses, and the functions that every rank launched."""
    folder.mkdir()
    job = merged(merged(SHIPPED, IN_FLOAT32), changes)
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    program = ROOT / "examples/train_zoo.py", "--config=job.yaml", f"--steps={STEPS}", *options
    run = simulate(f"--cards={cards}", "--log=log", *program, cwd=folder)
    assert_succeeded(run)
    losses = np.array(re.findall(r"step \d+  loss (\S+)", run.stdout), float)
    assert len(losses) == STEPS, run.stdout
    launched = [{call.function for call in calls.read(folder / "log", rank)} for rank in range(cards)]
    return losses, set.intersection(*launched)


@pytest.mark.parametrize("name", JOBS)
def test_the_losses_agree(name, tmp_path, request):
    if JOBS[name][1] and not request.config.getoption("--every-job"):
        pytest.skip("a job takes minutes, so only the shipped one runs without --every-job")
    ours, launched = train(tmp_path / "with", *JOBS[name])
    theirs, launched_without = train(tmp_path / "without", *JOBS[name], "--without-adapter")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE)
    assert ROPE | MOE <= launched and not (ROPE | MOE) & launched_without
    assert ours[-1] < ours[0] - 0.1
    assert np.abs(ours[1:] - theirs[:-1]).min() > TOLERANCE, "the control: a run that is one step behind"
