"""Step time and peak memory of mindformers' models on the CPU, with the adapter off and on.

Each of the four runs has a process of its own. A model's two runs take their steps in turns, so that a noisy moment
hits both.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

MODELS = ("Llama", "Qwen3-MoE")
_WARM_UP_STEPS = 2
_worker: dict[str, Any] = {}


def _build(model: str, is_on: bool, size: dict[str, int]) -> float:
    """Compiles the step, and returns its loss."""
    sys.stdout = open(os.devnull, "w")  # mindformers' log
    import ms_ops.adapters.mindformers
    from tests_st.zoo.models import Size, training_step

    if is_on:
        ms_ops.adapters.mindformers.enable()
    _worker["step"] = training_step(model, Size(**size))
    return [_worker["step"]()["loss"].item() for _ in range(_WARM_UP_STEPS)][-1]


class _Cost(NamedTuple):
    milliseconds: float
    peak_mib: float  # resident, so far: MindSpore keeps no count of its own on the CPU


def _step() -> _Cost:
    start = time.perf_counter()
    _worker["step"]()
    elapsed = time.perf_counter() - start
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return _Cost(milliseconds=elapsed * 1e3, peak_mib=resident / 2**10)


def _compare(model: str, size: dict[str, int], steps: int) -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as off, ProcessPoolExecutor(1, context) as on:
        workers = {"off": off, "on": on}
        builds = [worker.submit(_build, model, worker is on, size) for worker in workers.values()]
        loss_off, loss_on = (build.result() for build in builds)
        if not abs(loss_on - loss_off) < 1e-4:
            raise SystemExit(f"{model}: the loss is {loss_on} with the adapter and {loss_off} without")
        rounds = [{name: worker.submit(_step).result() for name, worker in workers.items()} for _ in range(steps)]
    times = {name: sorted(each[name].milliseconds for each in rounds) for name in workers}
    # On a shared host half of the steps may stall, and then a median falls on either side by chance.
    quartiles = {name: times[name][steps // 4] for name in workers}
    for name, quartile in quartiles.items():
        print(
            f"{model:<10} {name:<8} {quartile:>8.1f} {quartile / quartiles['off']:>7.3f} "
            f"{statistics.mean(times[name]):>8.1f} {rounds[-1][name].peak_mib:>9.0f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="default: both")
    defaults = {"steps": 100, "batch": 16, "length": 64, "head": 32, "layers": 2, "feed_forward": 128}
    for name, default in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default, help=f"default: {default}")
    size = vars(parser.parse_args())
    model = size.pop("model")
    if min(size.values()) < 1:
        parser.error("every number must be at least 1")
    steps = size.pop("steps")

    print(f"float32, graph mode, forward and backward, lower quartile of {steps} steps; {size}")
    print(f"{'model':<10} {'adapter':<8} {'step ms':>8} {'/ off':>7} {'mean ms':>8} {'peak MiB':>9}")
    with tempfile.TemporaryDirectory() as logs:
        os.environ.update(LOCAL_DEFAULT_PATH=logs, GLOG_v="3")
        for name in [model] if model else MODELS:
            _compare(name, size, steps)


if __name__ == "__main__":
    main()
