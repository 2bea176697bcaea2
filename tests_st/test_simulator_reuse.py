"""The simulator grants repeatable executors, and records launches under a hash, only where CANN does."""

import ast
import signal

import pytest

from ms_ops.sim import _headers as prototypes
from tests_st.harness.launching import assert_succeeded, simulate

PRELUDE = """
from tests_st.ascend_sim.programs.direct import Tensor as T, without_memory
from tests_st.ascend_sim.programs.reuse import *
LARGE, SMALL = [100_001], [100_000]
"""
BOTH, ONLY_REPEATABLE, NEITHER = (True, True), (True, False), (False, False)
PLAIN_MOE = [f"MoeToken{name}{grad}" for name in ("Permute", "Unpermute") for grad in ("", "Grad")]
FUNCTIONS = {
    "910B": {
        **dict.fromkeys(["AddN", "RotaryPositionEmbedding", "NsaCompress"], BOTH),
        **dict.fromkeys(["RotaryPositionEmbeddingGrad", "NsaCompressGrad", *PLAIN_MOE], ONLY_REPEATABLE),
        **dict.fromkeys([name.replace("mute", "muteWithEp") for name in PLAIN_MOE], ONLY_REPEATABLE),
        **dict.fromkeys([name.replace("mute", "muteWithRoutingMap") for name in PLAIN_MOE], BOTH),
        "MoeTokenUnpermuteWithRoutingMapGrad": ONLY_REPEATABLE,
    },
    "950": {
        **dict.fromkeys(["RotaryPositionEmbedding", "MoeFinalizeRoutingV2Grad", *PLAIN_MOE], BOTH),
        "RotaryPositionEmbeddingGrad": ONLY_REPEATABLE,
    },
}


@pytest.fixture
def run(tmp_path):
    def statements(text, soc="910B"):
        (tmp_path / "script.py").write_text(PRELUDE + text)
        return simulate("--soc", soc, tmp_path / "script.py", timeout=120)

    return statements


@pytest.fixture
def printed(run):
    def values(text, soc="910B"):
        finished = run(text, soc)
        assert_succeeded(finished)
        return [ast.literal_eval(line) for line in finished.stdout.splitlines()]

    return values


def test_every_bound_function_has_a_verdict():
    judged = [*FUNCTIONS["910B"], *FUNCTIONS["950"], "InplaceCopy"]
    assert {f"aclnn{name}" for name in judged} == set(prototypes.prototypes())


@pytest.mark.parametrize("soc", FUNCTIONS)
def test_each_function_is_reused_as_in_cann(printed, soc):
    expected = FUNCTIONS[soc]
    text = f"for key, name in enumerate({list(expected)}, 1): print(reuse(key, name, *small_calls()[name]))"
    assert dict(zip(expected, printed(text, soc), strict=True)) == expected


COPIES = {
    "reuse(1, 'InplaceCopy', T(LARGE), T(LARGE, 1))": BOTH,
    "reuse(2, 'InplaceCopy', T(SMALL), T(SMALL, 1))": NEITHER,
    "reuse(3, 'InplaceCopy', x := T(LARGE, 1), x)": NEITHER,
    "reuse(4, 'InplaceCopy', T([4]), T([4], 1, 'float16'))": BOTH,
    "reuse(5, 'AddN', [T(LARGE, 1)], T(LARGE))": BOTH,
    "reuse(6, 'AddN', [T(SMALL, 1)], T(SMALL))": NEITHER,
    "repeatable('InplaceCopy', without_memory(LARGE), without_memory(LARGE))": False,
    "repeatable('InplaceCopy', without_memory(LARGE), T(LARGE))": True,
    "repeatable('AddN', [without_memory(LARGE)], without_memory(LARGE))": False,
    "repeatable('AddN', [without_memory(LARGE)] * 2, without_memory(LARGE))": True,
}


def test_a_copy_is_reused_only_as_a_kernel_between_two_addresses(printed):
    assert dict(zip(COPIES, printed("\n".join(f"print({each})" for each in COPIES)), strict=True)) == COPIES


COPY_TWICE = """
through_the_cache(1, 'InplaceCopy', T(LARGE), T(LARGE, 1), leave_first={leave_first})
to, source = T({size}, 2), T({size}, 3)
hit = through_the_cache({key}, 'InplaceCopy', to, source, listed={listed})
print((hit, to.read()[-1], source.read()[-1]))
"""


def copy_twice(key=1, size="LARGE", listed="[to, source]", leave_first=False):
    return COPY_TWICE.format(key=key, size=size, listed=listed, leave_first=leave_first)


@pytest.mark.parametrize(
    ("changes", "hit_and_ends"),
    [
        ({}, (True, 3, 3)),
        ({"listed": "[source, to]"}, (True, 2, 2)),
        ({"size": [100_002]}, (True, 2, 3)),
        ({"listed": "[source, to]", "key": 2}, (False, 3, 3)),
        ({"listed": "[source, to]", "leave_first": True}, (False, 3, 3)),
    ],
    ids=["control", "addresses by position", "the hash is trusted", "another hash", "planned outside the cache"],
)
def test_a_hit_replays_the_recorded_launch(printed, changes, hit_and_ends):
    assert printed(copy_twice(**changes)) == [hit_and_ends]


def test_a_hit_without_its_addresses_is_fatal(run):
    finished = run(copy_twice(listed="[]"))
    assert finished.returncode == 128 + signal.SIGABRT
    assert "came with 0 addresses for 2 tensors" in finished.stderr
