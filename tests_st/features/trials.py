"""Tries features on a device: `trials.py DEVICE OUTCOMES.json GROUP [WORD...]`. Words choose among the operators.

Each trial has a process of its own, because a graph that fails to compile can spoil MindSpore for the next. This runs
as a script, because MindSpore cannot trace under `python -m`.
"""

import gc
import json
import os
import sys
import tempfile
import traceback
from dataclasses import replace
from pathlib import Path

import mindspore as ms

from tests_st.features.subjects import control, subjects
from tests_st.features.table import FEATURES
from tests_st.harness.jobs import Call


def native(feature, words):
    return [control(feature.dtype)]


def wrong(feature, words):
    right = control(feature.dtype)
    return [Call(replace(right.operator, reference=lambda input, other: 1.25 * input * other), right.arguments)]


def ours(feature, words):
    calls = [call for call in subjects(feature.dtype, feature.with_cells) if feature.takes(call)]
    return [call for call in calls if not words or call.operator.name in words]


def failure_of(device, feature, mode, calls):
    """None if it passes."""
    with tempfile.TemporaryFile("w+") as report:
        if not (child := os.fork()):
            try:
                ms.set_device(device)
                feature.check(calls(), mode)
            except BaseException:
                traceback.print_exc(file=report)
                report.flush()
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        report.seek(0)
        return report.read() or f"the process ended with status {status}" if status else None


def main(device, path, group, *words):
    gc.freeze()  # A Cell runs the collector when it compiles.
    outcomes = {}
    for feature in FEATURES[group]:
        for mode in feature.modes:
            outcomes[f"{feature}, {mode}"] = {
                subject.__name__: failure_of(device, feature, mode, lambda: subject(feature, words))  # noqa: B023
                for subject in (native, wrong, ours)
            }
    Path(path).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
