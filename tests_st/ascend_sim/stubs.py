"""C source for the symbols that MindSpore needs from CANN and the simulator does not define."""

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
_LOOKED_UP = re.compile(rb"\0((?:acl(?:rt|op|mdl|prof|tdt|nn|[A-Z])|Hccl)[A-Za-z0-9]+)(?=\0)")

# The first pattern that matches gives the body. Any other symbol is fatal when it is called.
_BODIES = {
    r"_ZN2ge.*IsExistOp": "return 1;",
    # Constructors leave their object empty, so that MindSpore's inlined destructors are safe.
    r"_ZN2ge(8OperatorC|15OperatorFactory14CreateOperator)": "__builtin_memset(self, 0, 24); return (long)self;",
    r"_ZN2ge12AscendStringC": "__builtin_memset(self, 0, 16); return 0;",
    r"_ZNK?2ge|rt(DevBinary|Function)|HcclSetConfig": "return 0;",
    r"acl(nn)?(Init|Finalize)$|aclSetCompileopt|aclopSet|aclSetTensor(Format|Shape|DescName)": "return 0;",
    r"acltdt(Destroy|Stop|Clean|GetDatasetSize)": "return 0;",
    r"aclrt(Set|Ctx|Destroy|Synchronize|Reset|Record|StreamWait|Subscribe|Allocator|UseStream)": "return 0;",
    r"aclrt(MapMem|UnmapMem|FreePhysical|GetLastError)": "return 0;",
}


def mindspore_libraries() -> list[Path]:
    """The libraries of the installed MindSpore that call CANN."""
    spec = importlib.util.find_spec("mindspore")
    if spec is None or spec.origin is None:
        raise FileNotFoundError("MindSpore is not installed")
    return [Path(spec.origin).parent / "lib" / name for name in _CANN_USERS]


def source() -> str:
    """Every stub is weak, so a function that the simulator defines takes its place."""
    symbols = set()
    for library in mindspore_libraries():
        symbols.update(_LINKED.findall(subprocess.check_output(["nm", "-D", "-u", library], text=True)))
        symbols.update(name.decode() for name in _LOOKED_UP.findall(library.read_bytes()))
    operators = {name.removesuffix("GetWorkspaceSize") for name in symbols if name.startswith("aclnn")}
    symbols.update(operators, (f"{name}GetWorkspaceSize" for name in operators))
    lines = ["long AscendSimMissing(const char*);"]
    for symbol in sorted(symbols):
        missing = f'return AscendSimMissing("{symbol}");'
        body = next((body for pattern, body in _BODIES.items() if re.match(pattern, symbol)), missing)
        lines.append(f"__attribute__((weak)) long {symbol}(void* self) {{ {body} }}")
    return "\n".join(lines) + "\n"
