"""For each detour, a call that needs it. Run as a program, this makes each call with its detour taken out."""

import json
import os
import sys
import tempfile
import warnings

import mindspore as ms
import numpy as np

from ms_ops._core import routes
from ms_ops._core.registry import OPERATORS as DECLARED
from ms_ops.ops.moe.cases import Routing
from ms_ops.ops.nsa.cases import SHORT_IN_THE_MIDDLE, Packing
from ms_ops.ops.rope.cases import backward as rope_grad
from ms_ops.testing.cases import Random, Sample
from tests_st.ascend import grouped_matmul_detours, rowwise_detours
from tests_st.ascend.detour_case import NOT_LAUNCHED, Case
from tests_st.models import rotary


def rope(x, table, mode=0):
    return Sample(x=Random(*x), cos=Random(*table), sin=Random(*table), mode=mode)


# The call ran, and the comparison of its first output with the reference failed.
WRONG = r"(?s)^AssertionError: .*output 0 of"
ROPE, WIDE, DROPPED = "rotary_position_embedding", Routing(2, 513, 3, experts=600), Routing(4, 2, 3, (1, 6))
NO_ROWS, CANCELLING = Routing(3, 2, 4, (2, 2)), [np.full(5, each, np.float16) for each in (1, 4096, -4096)]
EMPTY, NO_LAYOUT = "CANN promises nothing for empty tensors", "this chip has no layout for these shapes"
TOO_LONG, TOO_WIDE, LACKING = "D is too large", "K is over 512", "this CANN has no aclnn"
WITH_WIDER_PROBS = DROPPED.permute_with_ep().but(probs=Random(4, 2, dtype="float32"))
CASES = [
    *grouped_matmul_detours.CASES,
    *rowwise_detours.CASES,
    Case("empty input", "moe_token_unpermute_with_ep", NO_ROWS.unpermute_with_ep(), EMPTY),
    Case("channels reordered", ROPE, rope((3, 2, 8), (3, 1, 8), "quarter"), WRONG),
    Case("axes merged", ROPE, rope((2, 3, 4, 8), (2, 3, 1, 8), 1), NO_LAYOUT, stand_ins=("tables expanded",)),
    Case("composed", ROPE, rope((2, 1, 1026), (2, 1, 1026)), TOO_LONG),
    Case("composed", ROPE, rope((2, 1, 1026), (2, 1, 1026)), TOO_LONG, chip="950"),
    Case("tables expanded", ROPE, rope((2, 3, 4, 8), (2, 1, 4, 8), 1), NO_LAYOUT),
    Case(
        "tables repeated",
        f"{ROPE}_grad",
        rope_grad((2, 17, 241, 128), (2, 1, 1, 128), with_x=False),
        "stride over 65535",
        stand_ins=("tables expanded",),
    ),
    *(
        Case("tables repeated", ROPE, rope(x, table, 1), "beyond the documented limits", stand_ins=("tables expanded",))
        for x, table in (((8, 3, 128, 4), (1, 3, 1, 4)), ((8, 128, 3, 4), (1, 1, 3, 4)))
    ),
    *(
        Case("as InterleaveRope", ROPE, rope(x, table, 3), NOT_LAUNCHED, "bfloat16", launches="aclnnInterleaveRope")
        for x, table in (((2, 3, 8, 64), (1, 3, 1, 64)), ((2, 2, 512, 64), (1, 1, 512, 64)))
    ),
    Case(
        "rotated in a copy",
        "apply_rotary",
        rotary.sample("SBND", (3, 4), mode="interleave", table_dtype="float32", rotary_start=-6),
        NOT_LAUNCHED,
        "bfloat16",
        launches="aclnnInplacePartialRotaryMul",
    ),
    Case("tables fitted", ROPE, rope((5, 2, 8), (1, 1, 8)), NO_LAYOUT, dynamic_axis=0),
    Case("widened", "add_n", Sample(tensors=CANCELLING), WRONG, "float16"),
    Case("MindSpore's AddN", "add_n", Sample(tensors=[Random(5)] * 2), LACKING, chip="950"),
    Case("sort and gather", "moe_token_permute", WIDE.permute(), TOO_WIDE),
    Case("sort and gather", "moe_token_permute_with_ep", NO_ROWS.permute_with_ep(), EMPTY),
    Case("probs apart", "moe_token_permute_with_ep", WITH_WIDER_PROBS, "dtype", "bfloat16"),
    Case("as unpermute", "moe_token_permute_grad", WIDE.permute_grad(), "numTopk is over 512"),
    Case("as unpermute", "moe_token_unpermute_with_ep", DROPPED.unpermute_with_ep(), LACKING, chip="950"),
    Case("summed outside", "moe_token_unpermute", WIDE.unpermute(), TOO_WIDE),
    Case("gathered by row", "moe_token_unpermute_grad", WIDE.unpermute_grad(), TOO_WIDE),
    Case(
        "with its row count",
        "moe_token_unpermute_grad",
        DROPPED.unpermute_grad(),
        LACKING,
        chip="950",
        stand_ins=("gathered by row",),
    ),
    Case("as its EP form", "moe_token_unpermute_grad", DROPPED.unpermute_grad(), "out of bounds: permuted row"),
    Case(
        "as unpermute's gradient",
        "moe_token_unpermute_with_ep_grad",
        WIDE.unpermute_with_ep_grad(),
        "K is not 1 to 512",
    ),
    Case("no window", "nsa_compress", Packing((15,)).forward(), "aclnnNsaCompress: empty tensors", "float16"),
    Case("gathered and summed", "nsa_compress", Packing((16,)).forward(), "the dtype is not float16 or bfloat16"),
    Case("gathered and summed", "nsa_compress_grad", Packing((24,), block=24).backward(), "multiple of 16", "float16"),
    Case("gathered and summed", "nsa_compress", Packing((16,)).forward(), LACKING, "float16", chip="950"),
    Case(
        "gathered past a counter",
        "nsa_compress_grad",
        Packing((32,), block=32, heads=8, width=32).backward(),
        "repeat count over 255",
        "float16",
    ),
    Case("padding cut off", "nsa_compress", Packing((16,), padding=16).forward(), "aclnnNsaCompress", "float16"),
    Case("gathered around a gap", "nsa_compress_grad", SHORT_IN_THE_MIDDLE.backward(), WRONG, "float16"),
]


def take_out(names):
    if "empty input" in names:
        routes.has_empty_input = lambda call: False
    warnings.filterwarnings("error", ".*this CANN has no")  # or the body would stand in for a missing function
    for operator in DECLARED.values():
        operator.detours = tuple(each for each in operator.detours if each.name not in names)


def outcome_in_a_child(case, without):
    """The status and the error output. The simulator ends a process that goes wrong, so each call gets its own."""
    with tempfile.TemporaryFile("w+") as errors:
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            errors.seek(0)
            return status, errors.read()
        try:
            os.dup2(errors.fileno(), sys.stderr.fileno())
            del os.environ["ASCEND_SIM_FATAL_FILE"]  # so that the simulator's last words come here too
            ms.set_device("Ascend")
            take_out(without)
            case.run()
            os._exit(0)
        except Exception as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(1)


if __name__ == "__main__":
    cases = [case for case in CASES if case.chip == sys.argv[1]]
    outcomes = [outcome_in_a_child(case, {case.detour, *case.stand_ins}) for case in cases]
    print(json.dumps({"without": outcomes, "control": outcome_in_a_child(cases[0], ())}))
