"""The simulator is a hard judge: each of its checks fires, and its launcher cleans up."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from ms_ops.sim import _headers as prototypes
from tests_st.ascend_sim import calls

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = "tests_st.ascend_sim.programs"
LAUNCHER = [sys.executable, "-m", "tests_st.ascend_sim"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}
NAN = "nan"


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"there is no ../shared/{name}")
    return path


@pytest.fixture
def simulate(tmp_path):
    """Runs the launcher in an empty directory, which must stay empty."""
    directory = tmp_path / "cwd"
    directory.mkdir()

    def run(*arguments, **variables):
        command, environment = [*LAUNCHER, "--timeout=120", *map(str, arguments)], ENVIRONMENT | variables
        return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, timeout=300)

    yield run
    assert not list(directory.iterdir())


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "script.py").write_text(text)
        return tmp_path / "script.py"

    return write


@pytest.fixture
def direct(simulate, script):
    """Runs statements that can use everything in programs/direct.py."""
    return lambda text, *options: simulate(*options, script(f"from {PROGRAMS}.direct import *\nT = Tensor\n{text}"))


def test_prototypes_are_canns():
    ours = prototypes.prototypes()
    assert len(ours) >= 12
    theirs = json.loads(shared("aclnn_signatures.json").read_text())["ops"]
    not_in_the_file = {name for name in ours if "WithRoutingMap" in name} | {"aclnnMoeFinalizeRoutingV2Grad"}
    assert ours.keys() - theirs.keys() == not_in_the_file
    for name, parameters in ((name, ours[name]) for name in ours.keys() & theirs.keys()):
        assert parameters == [f"{parameter['ctype']} {parameter['name']}" for parameter in theirs[name]["params"]]
        assert prototypes.header_path(name) == theirs[name]["header"]


def test_examples_hold_on_a_chip_that_has_them(simulate):
    runs = [simulate("--soc", soc, "-m", f"{PROGRAMS}.examples", shared("examples.json")) for soc in ("910B", "950")]
    assert [run.returncode for run in runs] == [0, 0], [run.stderr for run in runs]
    a2, a5 = (json.loads(run.stdout) for run in runs)
    assert len(a2) > 40
    assert [case for case in a2 if not (a2[case] or a5[case])] == []
    assert not all(a2.values()), "RoPE modes 2 and 3 must go wrong on 910B"


# An expression, and its value on 910B and on 950. `out` and `spare` are [2, 1] tensors that start as sevens.
CHIP_BEHAVIOUR = [
    ("rope([1, 1, 4], [1, 1, 4], 2)", (0, [[[-4.0, -5.0, 2.0, 5.0]]]), (0, [[[-2.0, 1.0, -4.0, 7.0]]])),
    ("rope([2, 3, 4, 2], [1, 3, 4, 2], 0)[0]", 561103, 0),
    ("rope([2, 3, 2], [2, 3, 2], 1)[0]", 561103, 0),
    ("rope([3, 3, 1, 16], [1, 1, 1, 16], 0)[0]", 561103, 0),
    ("rope([1, 1, 898], [1, 1, 898], 0)[0]", 561103, 0),
    ("rope([0, 1, 2], [0, 1, 2], 0)[0]", 0, 0),
    (
        "call('RotaryPositionEmbeddingGrad', *[T([1, 1, 4]) for _ in 'abcd'], 3, *[T([1, 1, 4]) for _ in 'abc'])",
        561002,
        0,
    ),
    ("call('AddN', [T([], v, 'float16') for v in (2048, 1, 1)], y := T([], 0, 'float16')) or y.read()", 2048.0, 161002),
    ("call('AddN', [T([1])], T([]))", 161002, 161002),
    ("call('MoeTokenPermute', T([3, 1]), rows(0, 1, 2), -1, False, out, rows(0, 0, 0))", 0, 561103),
    ("call('MoeTokenPermute', T([2, 1]), rows(0, 1), 0, True, out, rows(0, 0))", 561002, 161002),
    ("call('MoeTokenPermuteGrad', T([2, 1]), rows(0, 1), 1, True, out)", 0, 161002),
    ("call('MoeTokenPermuteGrad', T([513, 1]), rows(*range(513)), 513, False, T([1, 1]))", 361001, 561103),
    ("call('MoeTokenUnpermute', T([513, 1]), rows(*range(513)), T([1, 513]), False, None, T([1, 1]))", 561002, 0),
    ("call('MoeTokenUnpermute', None, rows(0), None, False, None, out)", 161001, 161001),
    (
        "call('MoeTokenUnpermute', T([2, 1]), rows(0, 1), T([2, 1], 0), False, None, out) or out.read()",
        [[0.0], [0.0]],
        [[NAN], [NAN]],
    ),
    (
        "call('MoeTokenUnpermuteGrad', T([2, 1]), T([2, 1]), rows(0, 1), None, False, None, out, spare)"
        " or spare.read()",
        [[NAN], [NAN]],
        [[NAN], [NAN]],
    ),
    (
        "call('MoeTokenUnpermuteWithEp', T([2, 1], 1), rows(0, 1), None, 1, None, False, None, out) or out.read()",
        [[0.0], [0.0]],
        161002,
    ),
    (
        "call('MoeTokenPermuteWithEp', T([2, 1], [5, 6]), rows(1, 0), None, [1, 1], 0, False, out, rows(0, 0), spare)"
        " or out.read()",
        [[6.0], [5.0]],
        161002,
    ),
    ("T([1]).read()", [NAN], [NAN]),
    ("plan_rope_grad([2, 32, 128, 128], [2, 1, 1, 128])", 0, 0),  # the longest stride that fits
    ("plan_rope_grad([2, 33, 256, 96], [2, 1, 1, 96])", 0, 0),  # this D has a wide stride
]


# Of the three chips, only 910B supports these.
NSA_BEHAVIOUR = [
    (expression, on_910b, 161002)
    for expression, on_910b in {
        "nsa([16], 1, np.repeat([-2048, -1] + [0] * 14, 16))": -2050.0,  # the even neighbour is -2048
        "nsa([16], 1, np.repeat([256, 1] + [0] * 14, 16), dtype='bfloat16')": 258.0,
        "nsa([16], 1, dtype='float32')": 161002,
        "nsa([16], 1, kind=1)": 161002,
        "nsa([16], 1, layout='BSND')": 161002,
        "nsa([24], 1, block=24)": 561103,
        "nsa([32, 16], 2)": 561103,
        "nsa([15], 0)": 561103,
        "nsa_grad([24], 24, 1, block=24)": 561002,
        "nsa_grad([17, 33], 33, 2, kind=-1, layout='BSND')": [16],
        "nsa_grad([17, 16], 33, 2, kind=1)": [16],
        # Row 16 is a sequence of its own. With 49 windows a core gets two, and puts the second one there.
        "nsa_grad([16, 17, 769], 769, 48)": [16],
        "nsa_grad([16, 17, 785], 785, 49)": [32],
        "plan_nsa_grad(16, heads=15, width=16)": 0,
        "plan_nsa_grad(128, heads=128, width=64)": 0,
        "plan_nsa_grad(2**17, heads=128, width=256)": 0,
    }.items()
]


@pytest.mark.parametrize(("soc", "column"), [("910B", 1), ("910_93", 1), ("950", 2)])
def test_chips_refuse_and_go_wrong_as_documented(direct, soc, column):
    table = CHIP_BEHAVIOUR + ([] if soc == "910_93" else NSA_BEHAVIOUR)
    lines = [f"out, spare = T([2, 1], 7), T([2, 1], 7); print({row[0]})" for row in table]
    run = direct("\n".join(lines), "--soc", soc)
    assert run.returncode == 0, run.stderr
    got = dict(zip((row[0] for row in table), run.stdout.splitlines(), strict=True))
    assert got == {row[0]: str(row[column]).replace(repr(NAN), NAN) for row in table}


FATAL = {
    "permuted row 1 of 1": "call('MoeTokenUnpermuteGrad', T([1, 1]), T([2, 1]), rows(0, 1), None, False, None,"
    " T([1, 1]), T([]))",
    "of a storage of 4": "call('InplaceCopy', T([4]), T([4], offset=1))",
    "not inside a device allocation": "call('InplaceCopy', T([4]), T([4], offset=1, storage=[5]))",
    "wrong tensor index 4": "e, t = cached_rope(); cann.aclSetTensorAddr(e, c.c_size_t(4), t[3], t[3].address)",
    "stale address: cos": "e, t = cached_rope(); cann.aclSetTensorAddr(e, c.c_size_t(0), t[0], t[0].address)"
    "; e.launch()",
    "promises nothing for empty tensors": "call('MoeTokenPermuteGrad', T([0, 1]), rows(0), 1, False, T([1, 1]))",
    "promises nothing for B, N or S": "rope([2, 1000, 2], [2, 1, 2], 0)",
    "promises nothing for a block size or N over 128": "nsa([144], 1, block=144)",
    "promises nothing for offsets that do not rise to T": "nsa_grad([16], 17, 1)",
    "a stride over 65535 blocks": "plan_rope_grad([2, 17, 241, 128], [2, 1, 1, 128])",
    "a repeat count over 255": "plan_nsa_grad(16, heads=16, width=48)",
    "offsets over 32 bits": "plan_nsa_grad(2**17 + 16, heads=128, width=256)",
    "aclnnGridSampler3D is not simulated": "call('GridSampler3D', T([1]), T([1]))",
}


@pytest.mark.parametrize("message", FATAL)
def test_misuse_is_fatal(direct, message):
    run = direct(FATAL[message])
    assert run.returncode == 128 + signal.SIGABRT
    assert message in run.stderr


def test_nsa_compression_on_a3_is_fatal(direct):
    assert "built but not supported" in direct("nsa([16], 1)", "--soc", "910_93").stderr


@pytest.mark.parametrize(("version", "present"), [("9.0.0", False), ("9.1.0", True)])
def test_add_n_comes_with_cann_9_1(direct, version, present):
    header = "os.environ['ASCEND_HOME_PATH'] + '/include/aclnnop/aclnn_add_n.h'"
    run = direct(f"import os; print(hasattr(cann, 'aclnnAddN'), os.path.exists({header}))", "--cann", version)
    assert run.stdout.split() == [str(present)] * 2


def test_mindspore_runs_on_one_card(simulate):
    run = simulate("-m", f"{PROGRAMS}.built_ins")
    assert run.returncode == 0, run.stderr


# Of a card's host's five dispatch threads, the spinning queues take three out of the pool.
@pytest.mark.parametrize(("setting", "in_the_pool"), [("", 5), ("new_pipeline:True", 2)])
def test_graphs_run_on_the_executor_of_a_cards_host(simulate, setting, in_the_pool):
    run = simulate("-m", f"{PROGRAMS}.executor", MS_DEV_RUNTIME_CONF=setting)
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout.splitlines()[-1])
    assert report["results"] == [[1, 3], [-3]] * 2
    assert sum(name.startswith("ActorThread") for name in report["threads"]) == in_the_pool


def test_control_the_executor_of_a_small_host_cannot_run_a_branch(simulate):
    run = simulate("-m", f"{PROGRAMS}.executor", MS_DEV_RUNTIME_CONF="pipeline:False")
    assert "Can not build a sub graph which contains ConditionSwitch" in run.stderr


def test_collectives_work_and_a_mismatch_is_fatal(simulate, tmp_path):
    run = simulate("--cards=3", "--log", tmp_path / "log", "-m", f"{PROGRAMS}.collectives")
    assert all(f"[rank {rank}] all held" in run.stdout for rank in range(3)), run.stderr
    assert run.returncode != 0
    assert "mismatched collectives" in run.stderr
    reductions = [call for call in calls.read(tmp_path / "log", 2) if call.function == "HcclAllReduce"]
    assert [(call.group, call.bytes) for call in reductions[:2]] == [([0, 1, 2], 12), ([0, 2], 12)]


def test_arguments_output_and_status_are_passed_on(simulate, script):
    run = simulate(script("import sys; print(sys.argv[1:]); sys.exit(7)"), "--cards", "a b")
    assert (run.returncode, run.stdout) == (7, "['--cards', 'a b']\n")


HANG = "import os, time; print('pid', os.getpid(), flush=True); time.sleep(100)"


def test_a_hang_times_out_and_shows_where(simulate, script):
    run = simulate("--timeout=1", script(HANG))
    assert run.returncode == 124
    assert 'script.py", line 1' in run.stderr


def test_an_interrupt_leaves_no_process(script):
    command = [*LAUNCHER, "--cards=2", "--timeout=120", str(script(HANG))]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as launcher:
        assert "pid" in launcher.stdout.readline()
        descendants = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(20) == 128 + signal.SIGINT
    assert len(descendants) >= 3
    assert not [process for process in descendants if process.is_running()]
