"""Stand-ins in NumPy: what they get, what they can do, and how their slips are reported."""

import ast
import json
import signal

import psutil
import pytest

from ms_ops.sim import _prototype, stand_in
from tests_st.ascend_sim import calls
from tests_st.harness.launching import ROOT, assert_succeeded, simulate

PROGRAMS = ROOT / "tests_st/ascend_sim/programs"
OWN = f"--stand-ins={PROGRAMS / 'own_stand_ins.py'}"


@pytest.fixture
def direct(tmp_path):
    """Runs statements that can use everything in programs/direct.py."""

    def run(text, *options):
        (tmp_path / "script.py").write_text(f"from tests_st.ascend_sim.programs.direct import *\nT = Tensor\n{text}")
        return simulate(*options, tmp_path / "script.py", cwd=tmp_path, timeout=120)

    return run


def printed(run):
    assert_succeeded(run)
    return [ast.literal_eval(line) for line in run.stdout.splitlines()]


EVERY_TYPE = """
def made(kind, *arguments):
    create = cann[f"aclCreate{kind}"]
    create.restype = c.c_void_p
    return c.c_void_p(create(*arguments))

reals, flags = (c.c_float * 2)(1, 0.5), (c.c_bool * 2)(True, False)
arrays = [4, -5], made("FloatArray", reals, c.c_uint64(2)), made("BoolArray", flags, c.c_uint64(2))
scalars = made("Scalar", c.byref(c.c_int64(2**60 + 1)), 9), made("Scalar", c.byref(c.c_double(2)), 11)
floats = [(c.c_float if n % 2 else c.c_double)(n + 0.5) for n in range(10)]
tensors = T([2], [1, 2]), None, [T([1], 0, "int32"), T([0], dtype="float16"), T([], 1, "bfloat16")]
assert call("Show", *tensors, *arrays, *scalars, 'a "b"', *floats, 0x7FF, 0x100, 27, -1) == 0
"""


def test_every_type_arrives(direct, tmp_path):
    (got,) = printed(direct(EVERY_TYPE, OWN, "--log=log"))
    tensors = [[1.0, 2.0], None, ["int32", "float16", "float32"]]
    lists = [[4, -5], [1.0, 0.5], [True, False]]
    numbers = [*(n + 0.5 for n in range(10)), -1, False, 27, 2**64 - 1]
    assert repr(got) == repr([*tensors, *lists, 2**60 + 1, 2.0, 'a "b"', *numbers])
    (logged,) = calls.read(tmp_path / "log")
    assert (logged.function, logged.arguments["x"]["shape"], logged.arguments["f9"]) == ("aclnnShow", [2], 9.5)


RESULTS = """
x, y = T([3], [1, 87, 89], "bfloat16"), T([3], dtype="bfloat16")
call("Scale", x, 3, y); print((x.read(), y.read()))
x = T([2], [1, 2])
call("ScaleToo", x, 2, x); print(x.read())
x, y = T([10**6], np.arange(10**6), "int32"), T([10**6], dtype="int32")
call("Scale", x, 2, y); print(y.read() == list(range(0, 2 * 10**6, 2)))
"""


def test_results_are_written_back(direct):
    # bfloat16 has only even numbers here, and 261 and 267 are ties.
    assert printed(direct(RESULTS, OWN)) == [([1, 87, 89], [3, 260, 268]), [2, 4], True]


def test_control_without_its_file_a_function_does_not_exist(direct):
    assert "undefined symbol: aclnnScaleGetWorkspaceSize" in direct(RESULTS).stderr


def test_stand_ins_run_under_mindspore(tmp_path):
    run = simulate(OWN, PROGRAMS / "through_mindspore.py", "stand_ins", cwd=tmp_path, timeout=180)
    assert_succeeded(run)
    assert json.loads(run.stdout.splitlines()[-1]) == {
        "eager": [[[102, 100, 106]], [[104, 102, 108]]],
        "graph": [[[102, 100, 106]], [[104, 102, 108]]],
        "view": [[[102, 104], [100, 102], [106, 108]]],
        "shrunk": [[[100, 100], [100, 102]]],
        "older": [[[104]]],
        "custom": [[[3, 0, 9]]],
    }


FORKS = """
import os, psutil
def who():
    out = T([2], dtype="int64")
    call("WhoAmI", out)
    return out.read()
def in_a_child():
    if os.fork() == 0:
        print(who(), flush=True)
        os._exit(0)
    os.wait()
print(len(psutil.Process().children()), flush=True)
in_a_child(); print(who(), flush=True); in_a_child(); print(who())
"""


def test_each_process_starts_its_own_worker_when_it_needs_one(direct):
    children, *workers = printed(direct(FORKS, OWN))
    pids, have_mindspore = zip(*workers, strict=True)
    assert (children, len(set(pids)), pids[1], any(have_mindspore)) == (0, 3, pids[3], False)


# The launcher would end the worker anyway, so a child plays the rank and the script looks before the run ends.
ORPHAN = """
import os, psutil, time
if os.fork() == 0:
    call("Misbehave", "kill the rank", T([1]))
os.wait()
while len(psutil.Process().parent().children()) > 1:
    time.sleep(0.01)
"""


def test_a_busy_worker_ends_with_its_rank(direct):
    (worker,) = printed(direct(ORPHAN, OWN, "--timeout=60"))
    assert not psutil.pid_exists(worker)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", "its stand-in failed with ZeroDivisionError: division by zero"),
        ("return", "its stand-in failed with TypeError: it returned an array"),
        ("die", "the process that runs the stand-ins has died"),
    ],
)
def test_a_failing_stand_in_ends_the_run(direct, how, message):
    run = direct(f"call('Misbehave', {how!r}, T([1]))", OWN)
    assert run.returncode == 128 + signal.SIGABRT
    assert f"aclnnMisbehave: {message}" in run.stderr


DECLARATION = "from ms_ops.sim import stand_in\nstand_in('aclnnMine(aclTensor *x)')(lambda x: None)\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "declares no stand-in"), ("def f(:", "SyntaxError"), (DECLARATION * 2, "aclnnMine has two stand-ins")],
)
def test_a_bad_file_is_refused_before_the_script_starts(direct, tmp_path, text, message):
    (tmp_path / "a b.py").write_text(text)
    run = direct("print('started')", "--stand-ins", "a b.py")
    assert (run.returncode, run.stdout) == (1, "")
    assert message in run.stderr and "a b.py" in run.stderr


def test_a_stand_in_in_the_script_is_not_ignored(direct):
    run = direct(f"from tests_st.ascend_sim import skip_the_operators\nskip_the_operators()\n{DECLARATION}")
    assert "pass its file with --stand-ins" in run.stderr


@pytest.mark.parametrize(
    ("prototype", "error", "message"),
    [
        (print, TypeError, "takes a prototype"),
        ("aclnnMine", ValueError, "is not a prototype"),
        ("mine(aclTensor *x)", ValueError, "is not a prototype"),
        ("aclnnMine(const aclTensor *)", ValueError, "needs a type and a name"),
        ("aclnnMine(void *x)", ValueError, r"x has the type void\*"),
        ("aclnnMine(aclTensor *x, aclTensor *y)", TypeError, r"must take \(x, y\)"),
    ],
)
def test_a_slip_in_a_declaration_is_named(prototype, error, message):
    with pytest.raises(error, match=message):
        stand_in(prototype)(lambda x: None)


def test_a_prototype_can_be_pasted_from_a_header():
    pasted = """ACLNN_API aclnnStatus aclnnMineGetWorkspaceSize(const aclTensor* const x, /* in, out */
        enum Mode mode, uint64_t* workspaceSize, aclOpExecutor** executor);"""
    assert _prototype.parse(pasted) == _prototype.parse("aclnnMine(aclTensor *x, int mode)")


HALVES = """
halves = np.arange(2**16).astype(np.uint16).view(np.float16)
wide = T([2**16])
call("InplaceCopy", wide, T([2**16], halves, "float16"))
np.testing.assert_array_equal(wide.read(), halves)
exact = np.float32(halves[np.isfinite(halves)]).view(np.uint32)
ties = np.float32((np.float64(halves[:0x7BFF]) + halves[1:0x7C00]) / 2).view(np.uint32)
edges = np.float32([65519.996, 65520, 1e9, np.inf, -np.inf, np.nan]).view(np.uint32)
floats = np.concatenate([exact, ties - 1, ties, ties + 1, edges]).view(np.float32)
back = T([len(floats)], dtype="float16")
call("InplaceCopy", back, T([len(floats)], floats))
np.testing.assert_array_equal(back.read(), floats.astype(np.float16))
"""


def test_the_compiled_operators_round_float16_as_numpy_does(direct):
    assert_succeeded(direct(HALVES))
