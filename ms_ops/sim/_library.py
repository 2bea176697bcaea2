"""The native libraries that setup.py has built, and what is in them."""

import ctypes
import functools
from dataclasses import dataclass
from pathlib import Path

_HERE = Path(__file__).resolve().parent
CANN = _HERE / "_lib" / "libsimulated_cann.so"
HOST = _HERE / "_lib" / "libsimulated_host.so"


@dataclass(frozen=True)
class Compiled:
    """An operator that is written in C++. It is `judged` if it enforces CANN's documented limits."""

    judged: bool
    parameters: list[str]


@functools.cache
def compiled() -> dict[str, Compiled]:
    for library in (CANN, HOST):
        if not library.exists():
            raise FileNotFoundError(f"{library} is missing. Install ms_ops with pip, or in a checkout run make install")
    catalogue = ctypes.CDLL(str(CANN)).AscendSimCatalogue
    catalogue.restype = ctypes.c_char_p
    rows = (line.split(";") for line in catalogue().decode().splitlines())
    return {name: Compiled(bool(judged), [*map(str.strip, text.split(","))]) for name, judged, text in rows}


def named_by_mindspore() -> set[str]:
    """The aclnn operators that MindSpore may call."""
    symbols = (_HERE / "symbols.txt").read_text().split()
    return {name for name in symbols if name.startswith("aclnn")} - {"aclnnInit", "aclnnFinalize"}
