"""Lays the simulator out as a CANN installation, in the temporary directory of a run."""

import os
from pathlib import Path

from . import _exports, _headers, _library
from ._stand_in import StandIn, row

SLOT_TABLE = "slots.txt"

# CANN's other libraries: all are the one that is built here.
_ALIASES = (
    "acl_op_compiler acl_tdt_channel ascend_hal c_sec ge_runner graph hccl msprofiler nnopbase opapi platform runtime"
    " profapi"
).split()
_FIRST_RELEASE = {"aclnnAddN": (9, 1)}


def absent_from(version: str) -> set[str]:
    """The functions that a CANN release does not have yet."""
    release = tuple(map(int, version.split(".")[:2]))
    return {name for name, first in _FIRST_RELEASE.items() if release < first}


def create(scratch: Path, version: str, stand_ins: dict[str, StandIn]) -> Path:
    """Returns the root of the installation. A stand-in takes the place of a function that is written in C++."""
    if os.statvfs(scratch).f_flag & os.ST_NOEXEC:
        raise OSError(f"no library can be loaded from {scratch.parent}, which is mounted noexec. Set TMPDIR")
    home = scratch / "cann"  # MindSpore finds the root of CANN by this word in the library's path.
    absent, compiled = absent_from(version), _library.compiled().keys()
    older = sorted(name for name in stand_ins if name.startswith("aclop"))
    slots = sorted(((_library.named_by_mindspore() - compiled) | stand_ins.keys()) - absent - set(older))

    files = {f"include/{path}": text for path, text in _headers.headers(absent).items()}
    files["compiler/version.info"] = files["opp/version.info"] = f"Version={version}\n"
    files[SLOT_TABLE] = "\n".join(
        row(stand_ins[name].prototype) if name in stand_ins else f"{name} - -" for name in slots + older
    )
    for directory in ("lib64/driver", "opp/built-in/op_impl/ai_core/tbe"):
        (home / directory).mkdir(parents=True)
    for path, text in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)

    library = _exports.rewritten(_library.CANN.read_bytes(), slots, absent | (compiled & stand_ins.keys()))
    (home / "lib64/libascendcl.so").write_bytes(library)
    for alias in _ALIASES:
        (home / f"lib64/lib{alias}.so").symlink_to("libascendcl.so")
    (home / "lib64" / _library.HOST.name).symlink_to(_library.HOST)
    return home
