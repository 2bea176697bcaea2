"""`python -m ms_ops.sim`: what it runs, and how it ends a run that cannot go on."""

import ast
import json
import os
import signal
import subprocess

import psutil
import pytest

from ms_ops.sim import _memory
from tests_st.ascend_sim import symbols
from tests_st.harness.launching import ENVIRONMENT, ROOT, assert_succeeded, python, simulate

PACKAGE = ROOT / "ms_ops/sim"
PROGRAMS = ROOT / "tests_st/ascend_sim/programs"
OWN = f"--stand-ins={PROGRAMS / 'own_stand_ins.py'}"


@pytest.fixture
def program(tmp_path):
    return lambda name, *options: simulate(*options, PROGRAMS / "through_mindspore.py", name, cwd=tmp_path, timeout=180)


def test_the_symbols_are_those_of_the_installed_mindspore():
    assert (PACKAGE / "symbols.txt").read_text().split() == symbols.named_by_mindspore(), symbols.__doc__


def test_it_imports_nothing_else_of_ms_ops():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                assert node.level <= len(path.relative_to(PACKAGE).parts), path
                names = [] if node.level else [node.module]
            for name in names:
                assert name.split(".")[0] not in ("ms_ops", "mindspore") or name.startswith("ms_ops.sim"), path


def test_the_command_needs_no_compiler_and_passes_on_the_users_environment(tmp_path):
    (tmp_path / "script.py").write_text("import os; print(os.environ['GLOG_v'], os.environ['MINE'])")
    environment = {name: value for name, value in ENVIRONMENT.items() if name != "GLOG_v"}
    environment |= {"PATH": os.devnull, "MINE": "a=b"}
    run = python("-m", "ms_ops.sim", "--timeout=120", OWN, "script.py", cwd=tmp_path, environment=environment)
    assert (run.returncode, run.stdout) == (0, "3 a=b\n"), run.stderr
    assert os.listdir(tmp_path) == ["script.py"]


def test_list_follows_the_release_and_the_stand_ins():
    plain, changed = (set(simulate("--list", *options).stdout.split()) for options in ([], ["--cann=9.0.0", OWN]))
    assert {"aclnnAddN", "aclnnMoeTokenPermute", "aclopGetNext"} <= plain and "aclnnGridSampler3D" not in plain
    assert plain - changed == {"aclnnAddN"} and "aclnnScale" in changed - plain


def test_missing_goes_on_and_lists_them_all(program):
    run = program("missing", "--missing")
    assert (run.returncode, run.stdout.splitlines()[-1:]) == (1, ['"the end"']), run.stderr
    assert run.stderr.split()[-3:] == ["aclnnGridSampler3D", "aclnnUpsampleBicubic2d", "aclopCustLgamma"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing", "aclnnGridSampler3D is not simulated. Write a stand-in"),
        ("ge", "the GE back end is not simulated. Use the default back end"),
        ("o1", "jit_level O1 is not simulated, as it generates kernels for the chip. Use jit_level O0"),
    ],
)
def test_what_is_not_simulated_says_what_to_do(program, name, message):
    run = program(name)
    assert run.returncode == 128 + signal.SIGABRT
    assert message in run.stderr.splitlines()[-1]


def test_two_datasets_sink_in_order_and_past_an_epoch(program):
    run = program("sink", "--missing")  # With nothing missing, that option changes nothing.
    assert_succeeded(run)
    assert json.loads(run.stdout.splitlines()[-1]) == [[total, -total] for total in (16, 56, 96, 136, 16, 56)]


@pytest.fixture(scope="module")
def waited(tmp_path_factory):
    directory = tmp_path_factory.mktemp("waited")
    run = simulate("--cards=2", OWN, PROGRAMS / "waiting.py", "pids", cwd=directory, timeout=180)
    assert (directory / "pids").exists(), run.stderr
    return run, [*map(int, (directory / "pids").read_text().split())]


def test_a_waiting_rank_sleeps(waited):
    seen = [line.removeprefix("[rank 1] ") for line in waited[0].stdout.splitlines() if line.startswith("[rank 1]")]
    assert seen == ["eager sleeps", "graph sleeps", "peer sleeps", "control spins"]


def test_a_rank_that_dies_is_named_and_leaves_no_process(waited):
    run, pids = waited
    assert run.returncode == 128 + signal.SIGKILL
    assert "rank 1 was ended by SIGKILL" in run.stderr
    assert len(pids) >= 5  # Two ranks, their workers and the scheduler.
    assert not list(filter(psutil.pid_exists, pids))


def test_ranks_exit_cleanly_when_their_receiving_threads_lag(tmp_path):
    library = tmp_path / "liblagging.so"
    flags = "-shared -fPIC -Wall -Wextra -Werror".split()
    subprocess.run(["c++", *flags, PROGRAMS / "lagging_receiver.cc", "-ldl", "-o", library], check=True, timeout=120)
    (tmp_path / "script.py").write_text(
        "import ctypes, mindspore.communication\n"
        "mindspore.set_device('Ascend')\n"
        "mindspore.communication.init()\n"
        "ctypes.c_bool.in_dll(ctypes.CDLL(None), 'lagging').value = True\n"
    )
    environment = {**ENVIRONMENT, "LD_PRELOAD": str(library)}
    run = python("-m", "ms_ops.sim", "--timeout=180", "--cards=2", "script.py", cwd=tmp_path, environment=environment)
    assert_succeeded(run)
    assert "[rank 0] lagged" in run.stdout and "[rank 1] lagged" in run.stdout


def test_a_single_rank_that_dies_is_named(tmp_path):
    (tmp_path / "script.py").write_text("import os; os.kill(os.getpid(), 9)")
    assert "rank 0 was ended by SIGKILL" in simulate(tmp_path / "script.py").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cards=4", "--rank-memory=100000"], "--cards 4 needs about 400000.2 GiB of memory"),
        (["--rank-memory=lots"], "'lots' is not a positive number"),
        (["--stand-ins=absent.py"], "there is no file absent.py"),
    ],
)
def test_a_run_that_cannot_work_does_not_start(tmp_path, options, message):
    (tmp_path / "script.py").write_text("print('started')")
    run = simulate(*options, "script.py", cwd=tmp_path)
    assert run.returncode != 0 and run.stdout == ""
    assert message in run.stderr


@pytest.mark.parametrize(
    ("membership", "group", "limit", "use", "cache"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", "inactive_file"),
        ("3:cpu:/\n2:memory:/job", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file"),
    ],
)
def test_a_containers_memory_limit_counts(tmp_path, membership, group, limit, use, cache):
    files = {limit: "1000", use: "700", "memory.stat": f"anon 500\n{cache} 200\n", f"step/{limit}": "max"}
    files = {f"sys/fs/cgroup/{group}/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(_memory.room_in_control_groups(tmp_path)) == [500]
