"""`python -m ms_ops check`. Its output is meant to be pasted whole into a bug report."""

from __future__ import annotations

import logging
import sys

import mindspore as ms

from . import headers, machine, operators

_LABEL_WIDTH = 70


def run(device: str | None) -> bool:
    """Prints the report and says whether everything passed."""
    _print(machine.software())
    try:
        if device:
            ms.set_device(device)
        _print(machine.hardware())
    except (RuntimeError, ValueError) as error:
        print(f"FAILED to start on {device or 'the default device'}: {error}")
        return False

    logging.basicConfig(stream=sys.stdout, format="    %(message)s")
    logging.getLogger("ms_ops").setLevel(logging.INFO)
    failures, target = 0, ms.get_context("device_target")
    if target == "Ascend":
        for function, passed, verdict in headers.compare():
            print(f"{function + ' signature':<{_LABEL_WIDTH}}{verdict}")
            failures += not passed
    for name, modes, problem_in in operators.checks(target):
        for mode in modes:
            label, problem = f"{name}, {mode}", problem_in(mode)
            print(f"{label:<{_LABEL_WIDTH}}{f'FAILED: {problem}' if problem else 'ok'}", flush=True)
            failures += bool(problem)
    print(f"{failures} checks FAILED" if failures else "All checks passed")
    return not failures


def _print(facts: dict[str, object]) -> None:
    for name, value in facts.items():
        print(f"{name + ':':<18}{value}", flush=True)
