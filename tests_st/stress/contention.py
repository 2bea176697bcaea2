"""Prints the total rate of calls when one process, and then four, run on two cores with two threads each."""

import multiprocessing
import os
import time

PROCESSES, SECONDS, ROUNDS = 4, 1.0, 5


def work(index, barrier, results):
    import mindspore as ms
    import numpy as np

    import ms_ops

    ms.set_device("CPU")
    x, table = (ms.Tensor(np.ones((batch, 512, 128), np.float32)) for batch in (32, 1))
    ms_ops.rotary_position_embedding(x, table, table).asnumpy()
    for crowd in (1, PROCESSES) * ROUNDS:
        barrier.wait(timeout=300)
        calls, start = 0, time.perf_counter()
        while index < crowd and time.perf_counter() - start < SECONDS:
            ms_ops.rotary_position_embedding(x, table, table).asnumpy()
            calls += 1
        results.put((crowd, calls / (time.perf_counter() - start) if calls else 0))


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
    rates = [results.get(timeout=300) for _ in range(2 * ROUNDS * PROCESSES)]
    for worker in workers:
        worker.join()
    alone, together = (sum(rate for crowd, rate in rates if crowd == size) / ROUNDS for size in (1, PROCESSES))
    print(
        f"RoPE on 8 MiB, {len(cpus)} cores: one process makes {alone:.0f} calls/s, and {PROCESSES} make "
        f"{together:.0f} in all ({together / alone:.2f} times as many)"
    )


if __name__ == "__main__":
    main()
