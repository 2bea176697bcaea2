"""The tests' side of the simulator, `ms_ops.sim`. `calls` reads its call log and injects failures.

`python -m tests_st.ascend_sim` is `python -m ms_ops.sim` with this checkout on the path, and it starts sooner.
"""

import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def skip_the_operators():
    """Lets a launcher import ms_ops.sim without MindSpore. The rest of ms_ops is then lost to the process."""
    runpy.run_path(str(ROOT / "ms_ops/sim/_alone.py"))["skip_the_operators"]()
