"""Every collective on three cards, and one on a sub-group. It ends with a mismatched one."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops
from mindspore.communication import create_group, get_rank, init
from mindspore.mint import distributed


def main():
    ms.set_device("Ascend")
    init()
    rank = get_rank()
    everyone = np.arange(9, dtype=np.float32).reshape(3, 3)
    mine = Tensor(everyone[rank])
    np.testing.assert_array_equal(ops.AllReduce()(mine).asnumpy(), everyone.sum(0))
    np.testing.assert_array_equal(ops.AllGather()(mine).asnumpy(), everyone.ravel())
    np.testing.assert_array_equal(ops.ReduceScatter()(mine).asnumpy(), [everyone.sum(0)[rank]])
    np.testing.assert_array_equal(ops.AlltoAll(3, 0, 0)(mine).asnumpy(), everyone[:, rank])
    np.testing.assert_array_equal(ops.Broadcast(1)((mine * 1,))[0].asnumpy(), everyone[1])
    received = mine * 0
    distributed.send(mine, (rank + 1) % 3)
    distributed.recv(received, (rank - 1) % 3)
    np.testing.assert_array_equal(received.asnumpy(), everyone[rank - 1])
    if rank != 1:
        create_group("outer", [0, 2])
        np.testing.assert_array_equal(ops.AllReduce("max", "outer")(mine).asnumpy(), everyone[2])
    print("all held")
    distributed.barrier()
    ops.AllReduce()(mine[: 1 + rank]).asnumpy()


if __name__ == "__main__":
    main()
