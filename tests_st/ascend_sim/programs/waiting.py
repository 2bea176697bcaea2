"""Rank 0 waits for rank 1, which looks at it meanwhile. Then rank 1 dies while rank 0 waits again."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import mindspore as ms
import psutil
from mindspore.communication import get_rank, init
from mindspore.mint import distributed

all_reduce = ms.ops.AllReduce()


@ms.jit
def in_a_graph(x):
    return all_reduce(x * x) + 1


def from_a_peer(x):
    y = x * 1
    distributed.send(y, 0) if get_rank() else distributed.recv(y, 1)
    return y


def falls_asleep(pid):
    """A thread that spins is always running or ready to, however busy the machine is."""
    for _ in range(200):
        time.sleep(0.01)
        states = [path.read_text().rpartition(")")[2].split()[0] for path in Path(f"/proc/{pid}/task").glob("*/stat")]
        if "R" not in states:
            return True
    return False


def spin(until):
    while not until.is_set():
        pass


def main():
    ms.set_device("Ascend")
    init()
    x = ms.Tensor([1.0, 2.0])
    waiter = int(all_reduce(ms.Tensor([0 if get_rank() else os.getpid()], ms.int32)).asnumpy()[0])
    for name, wait in {"eager": all_reduce, "graph": in_a_graph, "peer": from_a_peer, "control": all_reduce}.items():
        done = threading.Event()
        if name == "control" and get_rank() == 0:
            threading.Thread(target=spin, args=[done]).start()
        wait(x).asnumpy()
        if get_rank():
            time.sleep(0.1)
            print(name, "sleeps" if falls_asleep(waiter) else "spins")
        wait(x).asnumpy()
        done.set()
    ms.ops.auto_generate.muls(x, 2.0).asnumpy()  # So that each rank has a worker.
    all_reduce(x).asnumpy()
    if get_rank():
        Path(sys.argv[1]).write_text(" ".join(str(each.pid) for each in psutil.Process().parent().children(True)))
        os.kill(os.getpid(), signal.SIGKILL)
    all_reduce(x).asnumpy()


if __name__ == "__main__":
    main()
