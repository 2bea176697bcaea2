"""Runs named checks on a rank and keeps their outcomes for the test process."""

import contextlib
import json
import traceback
from pathlib import Path

from tests_st.harness.arrays import assert_close


class Outcomes:
    """A check compares only after its last collective, so that one rank's failure does not hold up the others."""

    def __init__(self):
        self._failures = {}

    @contextlib.contextmanager
    def of(self, name):
        assert name not in self._failures, f"two checks are named {name}"
        try:
            yield
            self._failures[name] = None
        except Exception:
            self._failures[name] = traceback.format_exc()
            print(name, self._failures[name], flush=True)

    def save(self, directory, rank):
        Path(directory, f"{rank}.json").write_text(json.dumps(self._failures))


def load(directory, rank):
    """By name, the traceback of each check, or None if it passed."""
    return json.loads(Path(directory, f"{rank}.json").read_text())


def report(subtests, directory, cards, expected):
    """Turns the ranks' outcomes into subtests."""
    outcomes = [load(directory, rank) for rank in range(cards)]
    for name in outcomes[0]:
        with subtests.test(name):
            for rank, failures in enumerate(outcomes):
                assert failures[name] is None, f"on rank {rank}:\n{failures[name]}"
    assert not set(expected) - set(outcomes[0]), "some checks did not run"


def check_shards(case, rank, outputs, gradients):
    """This rank has its part of the unsplit call's outputs, and of the whole gradients."""
    call, gradient = case.call, case.gradient
    for kind, job, arrays, splits in (
        ("output", call, outputs, case.outputs),
        ("gradient", gradient, gradients, [case.inputs[at] for at in gradient.sources]),
    ):
        for at, (array, split) in enumerate(zip(arrays, splits, strict=True)):
            expected = case.grid.cut(job.expected[at], split, rank)
            assert_close(array, expected, job.dtypes[at], rounded_once=False, label=f"{kind} {at}")
