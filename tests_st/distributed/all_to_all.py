"""One rank of the all-to-all tests: `all_to_all DIRECTORY DEVICE [WORD...]`. Words keep the checks that mention one."""

import gc
import sys

import mindspore as ms
from mindspore.communication import get_group_size, get_rank, init

from tests_st.distributed import exchanging, expert_training
from tests_st.distributed.ranks import Outcomes


def checks(device):
    return exchanging.checks(device) | expert_training.checks(device)


def main(directory, device, *words):
    ms.set_device(device)
    init("mccl" if device == "CPU" else None)
    gc.freeze()  # A Cell runs the collector when it compiles.
    outcomes = Outcomes()
    for name, check in checks(device).items():
        if not words or any(word in name for word in words):
            with outcomes.of(name):
                check(get_rank(), get_group_size())
    outcomes.save(directory, get_rank())


if __name__ == "__main__":
    main(*sys.argv[1:])
