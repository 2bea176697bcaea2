"""Calls that are large enough for the pool: from several Python threads, and on both sides of a fork.

Once MindSpore has run any operator, a forked child hangs in every operator, built-in ones too. So only native/pool.cc
can use the pool in a child whose parent has used it.
"""

import json
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mindspore as ms
import numpy as np

import ms_ops
from ms_ops._runtime import native


def sums_are_right(seed, calls=10):
    a, b = np.random.default_rng(seed).random((2, 1024 + seed, 512), np.float32)
    terms, expected = (ms.Tensor(a), ms.Tensor(b)), a + b
    return all(np.array_equal(ms_ops.add_n(terms).asnumpy(), expected) for _ in range(calls))


def pool_threads():
    return [int(task.name) for task in Path("/proc/self/task").iterdir() if (task / "comm").read_text() == "ms_ops\n"]


def observe(seed):
    return {"right": sums_are_right(seed), "cpus": [sorted(os.sched_getaffinity(thread)) for thread in pool_threads()]}


def in_forked_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as child:
        return child.apply_async(function, arguments).get(timeout=120)


if __name__ == "__main__":
    ms.set_device("CPU")
    native.cpu_library()
    report = {"before": pool_threads(), "early child": in_forked_child(observe, 0), "parent": observe(1)}
    with ThreadPoolExecutor(4) as threads:
        report["threads"] = list(threads.map(sums_are_right, range(8)))
    report["late child"] = in_forked_child(pool_threads)
    report["after"] = observe(2)
    print(json.dumps(report))
