"""Prints the total rate of calls when one process, and then four, run on two cores with two threads each.

MindSpore's own `mint.neg` is the control, because its idle threads spin whoever made the call.
"""

import collections
import itertools
import multiprocessing
import os
import time

PROCESSES, SECONDS, ROUNDS = 4, 1.0, 5
OPERATORS = ("RoPE", "mint.neg")


def work(index, barrier, results):
    import mindspore as ms
    import numpy as np

    import ms_ops

    ms.set_device("CPU")
    x, table = (ms.Tensor(np.ones((batch, 512, 128), np.float32)) for batch in (32, 1))
    call_of = {"RoPE": lambda: ms_ops.rotary_position_embedding(x, table, table), "mint.neg": lambda: ms.mint.neg(x)}
    for call in call_of.values():
        call().asnumpy()
    for _, name, crowd in itertools.product(range(ROUNDS), OPERATORS, (1, PROCESSES)):
        barrier.wait(timeout=300)
        calls, start = 0, time.perf_counter()
        while index < crowd and time.perf_counter() - start < SECONDS:
            call_of[name]().asnumpy()
            calls += 1
        results.put((name, crowd, calls / (time.perf_counter() - start) if calls else 0))


def main():
    cpus = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cpus)
    os.environ["MS_OPS_NUM_THREADS"] = "2"
    barrier, results = multiprocessing.Barrier(PROCESSES), multiprocessing.Queue()
    workers = [
        multiprocessing.Process(target=work, args=(index, barrier, results), daemon=True) for index in range(PROCESSES)
    ]
    for worker in workers:
        worker.start()
    totals = collections.defaultdict(float)
    for _ in range(2 * len(OPERATORS) * ROUNDS * PROCESSES):
        name, crowd, rate = results.get(timeout=300)
        totals[name, crowd] += rate / ROUNDS
    for worker in workers:
        worker.join()
    for name in OPERATORS:
        alone, together = totals[name, 1], totals[name, PROCESSES]
        print(
            f"{name} on 8 MiB, {len(cpus)} cores: one process makes {alone:.0f} calls/s, and {PROCESSES} make "
            f"{together:.0f} in all ({together / alone:.2f} times as many)"
        )


if __name__ == "__main__":
    main()
