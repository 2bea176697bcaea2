"""Writes the part of the simulator that is made from a list: `stubs.py SYMBOLS -o OUTPUT.cc`. setup.py runs it."""

import re
import sys
from pathlib import Path

# ms_ops/sim/_exports.py gives the slots their names when a run starts, so those here only reserve the room.
_SLOTS = 1024
_NAME_LENGTH = 112

_GE = "the GE back end is not simulated. Use the default back end, with jit_level O0"
_O1 = "jit_level O1 is not simulated, as it generates kernels for the chip. Use jit_level O0"

# The first pattern that matches gives the body. Any other symbol is fatal when it is called.
_BODIES = {
    # The older aclop interface initialises GE too, but builds no graph.
    r"_ZN2ge(5GraphC|7SessionC)": f'return AscendSimFatal("{_GE}");',
    # Only the kernel generator of O1 calls these.
    r"Msprof|rtKernelLaunch": f'return AscendSimFatal("{_O1}");',
    r"_ZN2ge.*IsExistOp": "return 1;",
    # Constructors leave their object empty, so that MindSpore's inlined destructors are safe.
    r"_ZN2ge(8OperatorC|15OperatorFactory14CreateOperator)": "__builtin_memset(self, 0, 24); return (long)self;",
    r"_ZN2ge12AscendStringC": "__builtin_memset(self, 0, 16); return 0;",
    r"_ZNK?2ge|rt(DevBinary|Function)|HcclSetConfig": "return 0;",
    r"acl(nn)?(Init|Finalize)$|aclSetCompileopt|aclopSet|aclSetTensor(Format|Shape|DescName)": "return 0;",
    r"aclrt(Set|Ctx|Destroy|Synchronize|Reset|Record|StreamWait|Subscribe|Allocator|UseStream)": "return 0;",
    r"aclrt(MapMem|UnmapMem|FreePhysical|GetLastError)": "return 0;",
}

# On x86-64 and AArch64 the first eight floating arguments have registers of their own, and all others follow each
# other in 8-byte words. So this one signature receives the arguments of any function.
_PRELUDE = """#include <cstdarg>
extern "C" {
long AscendSimFatal(const char* reason);
long AscendSimMissing(const char* function);
int AscendSimPlan(int slot, const double* reals, long first, va_list* rest);
int AscendSimLaunch(void* workspace, unsigned long bytes, void* executor, int slot);
#define SLOT(slot, plan, launch) \\
  int plan(double a, double b, double c, double d, double e, double f, double g, double h, long first, ...) { \\
    const double reals[] = {a, b, c, d, e, f, g, h}; \\
    va_list rest; \\
    va_start(rest, first); \\
    const int status = AscendSimPlan(slot, reals, first, &rest); \\
    va_end(rest); \\
    return status; \\
  } \\
  int launch(void* space, unsigned long bytes, void* plan) { return AscendSimLaunch(space, bytes, plan, slot); }
"""


def source(symbols: list[str]) -> str:
    """Every stub is weak, so a function that the simulator defines takes its place."""
    lines = [_PRELUDE]
    for slot in range(_SLOTS):
        plan, launch = (f"AscendSimSlot{slot}{phase}".ljust(_NAME_LENGTH, "_") for phase in ("Plan", "Launch"))
        lines.append(f"SLOT({slot}, {plan}, {launch})")
    for symbol in symbols:
        body = next((body for pattern, body in _BODIES.items() if re.match(pattern, symbol)), None)
        if body or not symbol.startswith("aclnn"):  # An aclnn operator gets a slot.
            body = body or f'return AscendSimMissing("{symbol}");'
            lines.append(f"__attribute__((weak)) long {symbol}(void* self) {{ {body} }}")
    return "\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    symbols, _, output = sys.argv[1:]
    Path(output).write_text(source(Path(symbols).read_text().split()))
