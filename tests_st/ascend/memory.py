"""Prints how many bytes the process grows by per call, while every call has a new row_range of one length."""

import sys

import mindspore as ms
import numpy as np
import psutil

import ms_ops
from ms_ops.backends.ascend import target

WARM_UP, LENGTH = 4500, 4  # enough to fill every bounded cache


def main(count, warm_up):
    ms.set_device("Ascend")
    slots = warm_up + count + LENGTH
    sorted_indices = ms.Tensor(np.arange(slots, dtype=np.int32))
    rows = ms.Tensor(np.ones((LENGTH, 1), np.float32))

    def resident_after(starts):
        for start in starts:
            result = ms_ops.moe_token_unpermute_with_ep(
                rows, sorted_indices, num_topk=1, row_range=(start, start + LENGTH)
            )
        assert np.flatnonzero(result.asnumpy()).tolist() == list(range(start, start + LENGTH))
        return psutil.Process().memory_info().rss

    before = resident_after(range(warm_up))
    print((resident_after(range(warm_up, warm_up + count)) - before) // count)


if __name__ == "__main__":
    if "--without-the-detour" in sys.argv:
        target._REMEMBERED_VALUES_PER_OPERATOR = sys.maxsize
        main(500, 100)
    else:
        main(10_000, WARM_UP)
