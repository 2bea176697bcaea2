"""`python _alone.py MODULE [args]` runs a module with ms_ops.sim importable, but not the rest of ms_ops.

That spares the process the import of MindSpore by `ms_ops/__init__.py`.
"""

import runpy
import sys
import types
from pathlib import Path


def skip_the_operators() -> None:
    package = types.ModuleType("ms_ops")
    package.__path__ = [str(Path(__file__).resolve().parents[1])]
    sys.modules.setdefault("ms_ops", package)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    skip_the_operators()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
