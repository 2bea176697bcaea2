"""The symbols of CANN that the installed MindSpore names. After an upgrade:

python -m tests_st.ascend_sim.symbols > ms_ops/sim/symbols.txt
"""

import importlib.util
import re
import subprocess
from pathlib import Path

_CANN_USERS = (
    "libmindspore_ge_backend.so",
    "plugin/libmindspore_ascend.so.2",
    "plugin/libmindspore_ops_ascend.so",
    "plugin/ascend/libmindspore_ascend_res_manager.so",
    "plugin/ascend/libmindspore_graph_ir.so",
    "plugin/ascend/libd_collective.so",
    "plugin/ascend/libhccl_plugin.so",
    "plugin/ascend/ms_kernels_symmetric_memory/shmem/shmem/lib/libshmem.so",
)
_LINKED = re.compile(r" U (_ZN?K?2ge\w+|(?:acl|rt[A-Z]|hal[A-Z]|Hccl)\w+)$", re.MULTILINE)
_LOOKED_UP = re.compile(rb"\0((?:acl(?:rt|op|mdl|prof|tdt|nn|[A-Z])|Hccl|Msprof)[A-Za-z0-9]+)(?=\0)")


def named_by_mindspore():
    """Sorted. An aclnn operator is listed once, without GetWorkspaceSize."""
    symbols = set()
    for name in _CANN_USERS:
        library = Path(importlib.util.find_spec("mindspore").origin).parent / "lib" / name
        symbols.update(_LINKED.findall(subprocess.check_output(["nm", "-D", "-u", library], text=True)))
        symbols.update(name.decode() for name in _LOOKED_UP.findall(library.read_bytes()))
    return sorted({name.removesuffix("GetWorkspaceSize") for name in symbols})


if __name__ == "__main__":
    print(*named_by_mindspore(), sep="\n")
