"""Checks that the contenders agree on a case, then times them in turns."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .case import Case
from .config import Config
from .contenders.entry import Contender, Entry, Unavailable

# Relative to the largest element. Built-ins round after every step, where ms_ops rounds once.
TOLERANCE = {"float32": 1e-5, "float16": 2e-2, "bfloat16": 3e-2}
LEAST_ROUNDS = 2
# MindSpore's threads spin for a moment after a call, and would take a core from the next contender.
SETTLE_SECONDS = 0.003


class Disagreement(Exception):
    """Two contenders computed different results."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    formulation: str


@dataclass(frozen=True)
class Row:
    """Each contender's fastest formulation or why it has none, and whether there were results to compare."""

    timings: dict[str, Timing]
    unavailable: dict[str, str]
    compared: bool


def measure(
    case: Case, inputs: Sequence[np.ndarray], dtype: str, contenders: Mapping[str, Contender], config: Config
) -> Row:
    entries, unavailable = {}, {}
    for name, contender in contenders.items():
        if name not in ("ours", "launch") and case.bytes_moved(dtype) > config.alone_above_mb * 1e6:
            unavailable[name] = f"left out above {config.alone_above_mb} MB"
            continue
        try:
            entries.update({(name, entry.formulation): entry for entry in contender(case, inputs, dtype)})
        except Unavailable as reason:
            unavailable[name] = str(reason)
    results = {"/".join(key): entry.result for key, entry in entries.items() if entry.result is not None}
    _check_agreement(results, TOLERANCE[dtype], f"{case.label} {dtype}")

    timings: dict[str, Timing] = {}
    for (name, formulation), seconds in _time_in_turns(entries, config).items():
        if name not in timings or seconds < timings[name].seconds:
            timings[name] = Timing(seconds, formulation)
    return Row(timings, unavailable, compared=len(results) > 1)


def _check_agreement(results: Mapping[str, list[np.ndarray]], tolerance: float, label: str) -> None:
    names = list(results)
    for name in names[1:]:
        for index, (first, other) in enumerate(zip(results[names[0]], results[name], strict=True)):
            allowed = tolerance * np.abs(first).max(initial=0) if first.dtype.kind == "f" else 0
            if first.shape != other.shape or not np.all(np.abs(first - other) <= allowed):
                raise Disagreement(f"{label}: {names[0]} and {name} differ in output {index}")


def _time_in_turns(entries: Mapping[tuple[str, str], Entry], config: Config) -> dict[tuple[str, str], float]:
    samples: dict[tuple[str, str], list[float]] = {key: [] for key in entries}
    for finished in range(config.rounds):
        for key, entry in entries.items():
            if finished >= LEAST_ROUNDS and sum(samples[key]) > config.slow_seconds:
                continue
            time.sleep(SETTLE_SECONDS)
            samples[key].append(entry.seconds())
    # Not the least: a shared host has fast spells, and one contender alone may catch one.
    return {key: statistics.median_low(seconds) for key, seconds in samples.items()}
