"""For each detour, a call that needs it. Run as a program, this makes each call with its detour taken out."""

import json
import os
import sys
from dataclasses import dataclass, replace

import mindspore as ms
import numpy as np

from ms_ops.backends.ascend import routing
from ms_ops.core.declaration import OPERATORS as DECLARED
from tests_st.cases import BY_NAME
from tests_st.cases.moe import Routing
from tests_st.cases.nsa import SHORT_IN_THE_MIDDLE, Packing
from tests_st.harness.jobs import Call
from tests_st.harness.running import build_dynamic, check, check_results, context_for, feed, read
from tests_st.harness.table import Random, Sample


@dataclass(frozen=True)
class Case:
    detour: str
    operator: str
    sample: Sample
    dtype: str = "float32"
    chip: str = "910B"
    dynamic_axis: int | None = None
    # Detours further down that would also rescue the call, at a higher cost.
    stand_ins: tuple[str, ...] = ()

    def __repr__(self):
        return f"{self.operator} on {self.chip}: {self.detour}"

    def run(self):
        jobs = [Call(BY_NAME[self.operator], self.sample.filled(self.dtype))]
        if self.dynamic_axis is None:
            return check(jobs)

        def placeholder(tensor):
            shape = [None if axis == self.dynamic_axis else size for axis, size in enumerate(tensor.shape)]
            return ms.Tensor(shape=shape, dtype=tensor.dtype)

        with context_for("graph"):
            check_results(jobs, read(build_dynamic(jobs, placeholder)(*feed(jobs))))


def rope(x, table, mode=0):
    return Sample(x=Random(*x), cos=Random(*table), sin=Random(*table), mode=mode)


ROPE, WIDE, DROPPED = "rotary_position_embedding", Routing(2, 513, 3, experts=600), Routing(4, 2, 3, (1, 6))
CASES = [
    Case("empty input", "moe_token_unpermute_with_ep", Routing(3, 2, 4, (2, 2)).unpermute_with_ep()),
    Case("channels reordered", ROPE, rope((3, 2, 8), (3, 1, 8), "quarter")),
    Case("axes merged", ROPE, rope((2, 3, 4, 8), (2, 3, 1, 8), 1), stand_ins=("tables expanded",)),
    Case("composed", ROPE, rope((2, 1, 1026), (2, 1, 1026))),
    Case("composed", ROPE, rope((2, 1, 1026), (2, 1, 1026)), chip="950"),
    Case("tables expanded", ROPE, rope((2, 3, 4, 8), (2, 1, 4, 8), 1)),
    Case("tables fitted", ROPE, rope((5, 2, 8), (1, 1, 8)), dynamic_axis=0),
    Case("widened", "add_n", Sample(tensors=[np.full(5, each, np.float16) for each in (1, 4096, -4096)]), "float16"),
    Case("MindSpore's AddN", "add_n", Sample(tensors=[Random(5)] * 2), chip="950"),
    Case("sort and gather", "moe_token_permute", WIDE.permute()),
    Case("sort and gather", "moe_token_permute_with_ep", Routing(3, 2, 4, (2, 2)).permute_with_ep()),
    Case("as unpermute", "moe_token_permute_grad", WIDE.permute_grad()),
    Case("as unpermute", "moe_token_unpermute_with_ep", DROPPED.unpermute_with_ep(), chip="950"),
    Case("summed outside", "moe_token_unpermute", WIDE.unpermute()),
    Case("one token per slot", "moe_token_unpermute_grad", WIDE.unpermute_grad()),
    Case("padded", "moe_token_unpermute_grad", DROPPED.unpermute_grad()),
    Case("as unpermute's gradient", "moe_token_unpermute_with_ep_grad", WIDE.unpermute_with_ep_grad()),
    Case("no window", "nsa_compress", Packing((15,)).forward(), "float16"),
    Case("gathered and summed", "nsa_compress", Packing((16,)).forward()),
    Case("gathered and summed", "nsa_compress_grad", Packing((24,), block=24).backward(), "float16"),
    Case("gathered and summed", "nsa_compress", Packing((16,)).forward(), "float16", chip="950"),
    Case("gathered around a gap", "nsa_compress_grad", SHORT_IN_THE_MIDDLE.backward(), "float16"),
]
# These save memory and change no result, so the test of memory.py is the one that fails without them.
TESTED_ELSEWHERE = {"window moved to row 0", "MindSpore's binding"}


def take_out(names):
    if "empty input" in names:
        routing.EMPTY = replace(routing.EMPTY, applies=lambda call, target: False)
    for operator in DECLARED.values():
        kept = tuple(each for each in operator.ascend.detours if each.name not in names)
        object.__setattr__(operator, "ascend", replace(operator.ascend, detours=kept))


def passes_in_a_child(case, without):
    """The simulator ends a process that goes out of bounds, so each call gets its own."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        ms.set_device("Ascend")
        take_out(without)
        case.run()
        os._exit(0)
    finally:
        os._exit(1)


if __name__ == "__main__":
    cases = [case for case in CASES if case.chip == sys.argv[1]]
    results = {repr(case): passes_in_a_child(case, {case.detour, *case.stand_ins}) for case in cases}
    print(json.dumps({**results, "control: nothing taken out": passes_in_a_child(cases[0], ())}))
