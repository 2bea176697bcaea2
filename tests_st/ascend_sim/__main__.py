import os
import runpy

from . import ROOT, skip_the_operators

if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    skip_the_operators()
    runpy.run_module("ms_ops.sim", run_name="__main__")
