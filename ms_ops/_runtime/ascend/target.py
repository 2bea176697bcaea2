"""The chip and the CANN installation of this process."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

from ..._core.aclnn_binding import CHIPS
from ..._core.call import Call
from ..private_api import soc_version


def cann_home() -> Path:
    return Path(os.environ.get("ASCEND_HOME_PATH", "/usr/local/Ascend/latest"))


def _operator_libraries() -> list[Path]:
    """CANN's own, and those of operator packages that were installed beside it."""
    listed = [Path(each) for each in os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(":") if each]
    vendors = [*listed, *cann_home().glob("opp/vendors/*")]
    return [*cann_home().glob("lib64/libopapi*.so"), *(each / "op_api/lib/libcust_opapi.so" for each in vendors)]


@functools.cache
def has_function(name: str) -> bool:
    # Lazily, as MindSpore loads them. ctypes.CDLL would bind every symbol now, which some of them do not survive.
    loader = ctypes.CDLL("libdl.so.2")
    loader.dlopen.restype = loader.dlsym.restype = ctypes.c_void_p
    handles = (loader.dlopen(bytes(path), os.RTLD_LAZY) for path in _operator_libraries())
    return any(each and loader.dlsym(ctypes.c_void_p(each), f"{name}GetWorkspaceSize".encode()) for each in handles)


class ThisTarget:
    def __init__(self) -> None:
        # A compile-only run has no chip to ask, so it gets the one with the tightest limits.
        soc = soc_version() or ("ascend910b" if os.environ.get("MS_SIMULATION_LEVEL") else "")
        self.chip = soc.removeprefix("ascend").upper()
        if self.chip not in CHIPS:
            raise RuntimeError(f"ms_ops knows the limits of Ascend {', '.join(CHIPS)}, but the chip is {soc!r}")

    def has_function(self, name: str) -> bool:
        return has_function(name)

    def lacks_kernel(self, call: Call) -> bool:
        aclnn = call.operator.aclnn
        return aclnn is None or self.chip in aclnn.not_on or not has_function(aclnn.function)


this_target = functools.cache(ThisTarget)
