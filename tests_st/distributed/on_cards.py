"""One rank of a launch on Ascend: `on_cards DIRECTORY [WORD...]`. Words keep only the checks that mention one."""

import gc
import sys

import mindspore as ms
from mindspore.communication import get_group_size, get_rank, init

from tests_st.distributed.cases import cases_on
from tests_st.distributed.network import Trained
from tests_st.distributed.programs import PROGRAMS
from tests_st.distributed.ranks import Outcomes


def main(directory, *words):
    ms.set_device("Ascend")
    ms.set_context(mode=ms.GRAPH_MODE)
    init()
    gc.freeze()  # A Cell runs the collector when it compiles.
    rank, cards, outcomes = get_rank(), get_group_size(), Outcomes()

    def wanted(name):
        return not words or any(word in name for word in words)

    cases = [case for case in cases_on(cards) if wanted(repr(case))]
    for graph in dict.fromkeys(case.graph for case in cases):
        together = [case for case in cases if case.graph == graph]
        with outcomes.of(f"{graph} runs"):
            trained = Trained(together, rank)
            for case in together:
                with outcomes.of(repr(case)):
                    trained.check(case)
            with outcomes.of(f"{graph} gives the kernels shards"):
                trained.check_kernels()
            with outcomes.of(f"{graph} has no needless collective"):
                trained.check_collectives()
    for program in PROGRAMS if cards == 2 else ():
        if wanted(program.__name__):
            with outcomes.of(program.__name__):
                program(rank)
    outcomes.save(directory, rank)


if __name__ == "__main__":
    main(*sys.argv[1:])
