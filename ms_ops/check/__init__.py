"""`python -m ms_ops check`. Its output is meant to be pasted whole into a bug report."""

from __future__ import annotations

import logging
import sys

import mindspore as ms

from .._runtime import launcher
from . import headers, machine, operators

_LABEL_WIDTH = 96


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
    # One way of eager calls after the other, so that a report of the one in use is whole even if the other crashes.
    other = launcher.FALLBACK if launcher.chosen == launcher.LAUNCHER else launcher.LAUNCHER
    failures += _run_operators(target, ("eager", "jit"))
    if other == launcher.LAUNCHER and launcher.problem():
        print(f"{'the launcher':<{_LABEL_WIDTH}}not tried: {launcher.problem()}")
    else:
        with launcher.choosing(other):
            failures += _run_operators(target, ("eager",), f" with {launcher.VARIABLE}={other}")
    print(f"{failures} checks FAILED" if failures else "All checks passed")
    return not failures


def _run_operators(device: str, wanted_modes: tuple[str, ...], suffix: str = "") -> int:
    """Returns the number of failures."""
    failures = 0
    for name, modes, problem_in in operators.checks(device):
        for mode in (each for each in modes if each in wanted_modes):
            label, problem = f"{name}, {mode}{suffix}", problem_in(mode)
            print(f"{label:<{_LABEL_WIDTH - 1}} {f'FAILED: {problem}' if problem else 'ok'}", flush=True)
            failures += bool(problem)
    return failures


def _print(facts: dict[str, object]) -> None:
    for name, value in facts.items():
        print(f"{name + ':':<18}{value}", flush=True)
