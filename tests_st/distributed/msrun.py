"""Runs a program on real CPU ranks, with the simulator's launcher and none of its libraries.

Usage: python -m tests_st.distributed.msrun RANKS SECONDS (script.py | -m module) [args]
"""

import os
import sys
import tempfile
from pathlib import Path

from tests_st.ascend_sim import skip_the_operators

if __name__ == "__main__":
    skip_the_operators()
    from ms_ops.sim._launch import Run

    ranks, seconds, *command = sys.argv[1:]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # msrun starts "python".
    environment = {"GLOG_v": "3", **os.environ, "PATH": path, "PYTHONFAULTHANDLER": "1"}
    with tempfile.TemporaryDirectory(prefix="ms_ops_ranks_") as scratch:
        sys.exit(Run(int(ranks), Path(scratch)).execute(command, environment, float(seconds)))
