"""MindIR files and pickled Cells that the first release wrote load today, and give the same numbers."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests_st.harness.launching import ROOT, assert_succeeded, python

FIRST_RELEASE = "86282c9"
PROGRAM = Path(__file__).with_name("stored.py")


def install_the_first_release(site):
    """Its Python decides all that goes into the files, so today's libraries can spare building its own."""
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "ms_ops"], cwd=ROOT, capture_output=True, timeout=60)
    if archive.returncode:
        pytest.skip(f"needs the commit {FIRST_RELEASE}, which this copy of the repository lacks")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=site, check=True, timeout=60)
    for folder in ("_lib", "sim"):
        shutil.copytree(ROOT / "ms_ops" / folder, site / "ms_ops" / folder)


def upgrade(site):
    shutil.rmtree(site / "ms_ops")
    shutil.copytree(ROOT / "ms_ops", site / "ms_ops")


def report_of(action, device, site):
    launcher = ["-m", "ms_ops.sim", "--timeout=400"] if device == "Ascend" else []
    run = python(*launcher, PROGRAM, action, device, cwd=site, environment=os.environ | {"PYTHONPATH": str(site)})
    assert_succeeded(run)
    return json.loads(run.stdout.splitlines()[-1])


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, numbers in expected.items():
        assert np.any(numbers), name
        np.testing.assert_allclose(actual[name], numbers, rtol=1e-6, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("device", ["CPU", "Ascend"])
def test_files_of_the_first_release(device, tmp_path):
    install_the_first_release(tmp_path)
    then = report_of("save", device, tmp_path)
    upgrade(tmp_path)
    now = report_of("load", device, tmp_path)
    assert (then["is_first_release"], now["is_first_release"]) == (True, False)
    assert_same(now["results"], then["results"])
    with pytest.raises(AssertionError, match="gradients"):  # the control
        assert_same(now["results"], then["results"] | {"gradients": then["results"]["gradients"][::-1]})
