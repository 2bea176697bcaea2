"""The eager suites, on a launcher that was built with AddressSanitizer. `make sanitized-launcher` builds it."""

import subprocess

import pytest

from tests_st.harness.launching import ENVIRONMENT, python, simulate
from tests_st.test_eager_choice import EAGER
from tests_st.test_on_simulator import STAND_INS, assert_all_passed

PROGRAM = "-m", "tests_st.stress.programs.sanitized"
PYTEST = *PROGRAM, "-p", "no:cacheprovider", "-n0", "-q", "-k", EAGER
SUITES = [
    f"tests_st/generic/test_{name}.py" for name in ("launcher", "values", "gradients", "views", "empty", "assign")
]


@pytest.fixture(autouse=True)
def sanitizer(monkeypatch):
    # The C++ runtime too, or the sanitizer would not find the function that throws.
    libraries = (
        subprocess.check_output(["c++", f"-print-file-name={each}"], text=True)
        for each in ("libasan.so", "libstdc++.so")
    )
    monkeypatch.setitem(ENVIRONMENT, "LD_PRELOAD", " ".join(each.strip() for each in libraries))
    # Python and MindSpore free little at exit, and the simulator preloads a library of its own.
    monkeypatch.setitem(ENVIRONMENT, "ASAN_OPTIONS", "detect_leaks=0:verify_asan_link_order=0")


def test_on_cpu():
    assert_all_passed(python(*PYTEST, "-m", "not slow", *SUITES, "tests_st/generic/test_bad_contents.py"))


def test_on_the_simulator():
    own = "tests_st/ascend/test_launcher.py", "tests_st/ascend/test_prototypes.py"
    assert_all_passed(simulate(*STAND_INS, *PYTEST, "--device", "Ascend", "-m", "not cpu_only", *SUITES, *own))


def test_control_a_read_past_the_numbers_is_caught():
    assert "AddressSanitizer: heap-buffer-overflow" in python(*PROGRAM, "overrun").stderr
