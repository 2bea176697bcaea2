"""What the library decides when it may use the CPUs given as arguments. Loads no MindSpore, so it starts quickly."""

import ctypes
import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    if sys.argv[1:]:
        os.sched_setaffinity(0, map(int, sys.argv[1:]))
    library = ctypes.CDLL(str(Path(__file__).parents[3] / "ms_ops" / "_lib" / "libms_ops_cpu.so"))
    library.MsOpsConfigError.restype = ctypes.c_char_p
    print(json.dumps({"threads": library.MsOpsThreadCount(), "error": (library.MsOpsConfigError() or b"").decode()}))
