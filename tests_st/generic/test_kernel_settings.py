"""Every instruction set is right, and the thread count changes no bit. Each setting needs a process of its own."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from numpy.core._multiarray_umath import __cpu_features__ as cpu_features

from tests_st.harness.selection import every_operator

pytestmark = pytest.mark.cpu_only

NEEDS = {"avx512": ("AVX512_SKX",), "avx2": ("AVX2", "FMA3", "F16C"), "portable": ()}
AVAILABLE = [isa for isa, features in NEEDS.items() if all(cpu_features.get(feature) for feature in features)]
BEST = AVAILABLE[0]
USUAL_THREADS = 2


@functools.cache
def observe(isa, threads):
    # Results at the other thread counts are compared with these bit for bit, so they need no reference.
    options = ["--compare"] if threads == USUAL_THREADS else []
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.json")
        child = subprocess.run(
            [sys.executable, "-m", "tests_st.harness.child", report, *options],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "MS_OPS_ISA": isa, "MS_OPS_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        return json.loads(report.read_text()) if child.returncode == 0 else {"error": child.stderr[-4000:]}


def report_of(isa, threads):
    if isa not in AVAILABLE:
        pytest.skip(f"this CPU lacks {isa}")
    report = observe(isa, threads)
    assert "error" not in report, report["error"]
    return report


def seen(operator, isa, threads):
    return report_of(isa, threads)["operators"][operator.name]


@pytest.mark.parametrize("isa", NEEDS)
def test_every_16_bit_value_is_rounded_to_nearest_even(isa):
    assert report_of(isa, USUAL_THREADS)["misrounded"] == []


@every_operator
@pytest.mark.parametrize("isa", NEEDS)
def test_instruction_set(isa, operator):
    assert seen(operator, isa, USUAL_THREADS)["mismatches"] == []


@every_operator
@pytest.mark.parametrize("threads", [1, 7])
def test_thread_count_changes_no_bit(threads, operator):
    assert seen(operator, BEST, threads)["digests"] == seen(operator, BEST, USUAL_THREADS)["digests"]


def test_control_the_thread_count_is_obeyed():
    assert report_of(BEST, 7)["threads"] >= report_of(BEST, 1)["threads"] + 5


def test_control_an_unknown_instruction_set_is_refused():
    error = observe("mmx", 1)["error"]
    assert "MS_OPS_ISA" in error and "mmx" in error
