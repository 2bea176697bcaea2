"""Starting programs, on the simulator or off it."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}


def python(*arguments, cwd=ROOT, timeout=600, environment=ENVIRONMENT):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=timeout)


def simulate(*arguments, cwd=ROOT, timeout=600):
    """The launcher's own timeout comes first, so that it can end its ranks and show their logs."""
    return python("-m", "tests_st.ascend_sim", f"--timeout={timeout}", *arguments, cwd=cwd, timeout=timeout + 120)


def assert_succeeded(run):
    assert run.returncode == 0, f"exit status {run.returncode}\n{run.stdout[-8000:]}\n{run.stderr[-8000:]}"
