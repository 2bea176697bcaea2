"""Builds the simulator into a directory shaped like a CANN installation."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import prototypes, stubs

HOST_LIBRARY = "libsimulated_host.so"

_HERE = Path(__file__).resolve().parent
_CACHE = _HERE / "build"
_FLAGS = "-std=c++17 -O1 -fPIC -fwrapv -ffp-contract=off -Wall -Wextra -Werror -Wno-unused-parameter".split()
_COMPILE = ["g++", *_FLAGS, "-c"]
# CANN's other libraries: all are the one that is built here.
_ALIASES = (
    "acl_op_compiler acl_tdt_channel ascend_hal c_sec ge_runner graph hccl msprofiler nnopbase opapi platform runtime"
).split()
_EXPORTED = (
    "acl*; rt*; hal*; Hccl*; _ZN2ge*; _ZNK2ge*; *InitHugeMemThreadLocal; ReleaseHugeMem; AscendSim*; "
    "*PTACache*; PTAGetExecCache; SetPTAHashKey; AddTensorAddrToCachedList;"
)
_HOST = _HERE / "preload/host.cc"
_FIRST_RELEASE = {"aclnnAddN": (9, 1)}


def cann_home(version: str) -> Path:
    """Returns the installation for a CANN version, building what the cache lacks."""
    headers = [path.read_text() for path in sorted(prototypes.SOURCES.glob("*.h"))]
    objects = {
        source: _CACHE / f"{source.stem}-{_digest(source.read_text(), headers, _COMPILE)}.o"
        for source in sorted(prototypes.SOURCES.glob("*.cc"), key=lambda path: -path.stat().st_size)
    }
    libraries = [(path.name, path.stat().st_size) for path in stubs.mindspore_libraries()]
    stub_object = _CACHE / f"stubs-{_digest(libraries, (_HERE / 'stubs.py').read_text())}.o"
    linked = [*objects.values(), stub_object]
    recipe = [path.read_text() for path in (_HERE / "build.py", _HERE / "prototypes.py", _HOST)]
    # MindSpore finds the root of CANN by the word "cann" in the library's path.
    home = _CACHE / f"{version}-{_digest(sorted(path.name for path in linked), recipe)}" / "cann"
    if home.exists():
        return home
    _CACHE.mkdir(exist_ok=True)
    with open(_CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not home.exists():
            print("ascend_sim: building", file=sys.stderr, flush=True)
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                jobs = [pool.submit(_compile_stubs, stub_object)]
                jobs += [pool.submit(_compile, [*_COMPILE, str(source)], target) for source, target in objects.items()]
                for job in jobs:
                    job.result()
            _install(linked, version, home)
    return home


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _compile(command: list[str], target: Path, text: str = "") -> None:
    if not target.exists():
        partial = target.with_suffix(".partial")
        subprocess.run([*command, "-o", str(partial)], input=text, text=True, check=True)
        partial.rename(target)


def _compile_stubs(target: Path) -> None:
    if not target.exists():
        _compile(["g++", "-fPIC", "-c", "-x", "c", "-"], target, stubs.source())


def _install(objects: list[Path], version: str, home: Path) -> None:
    release = tuple(map(int, version.split(".")[:2]))
    absent = [name for name, first in _FIRST_RELEASE.items() if release < first]
    hidden = "".join(f"{name}; {name}GetWorkspaceSize; " for name in absent)
    files = {f"include/{path}": text for path, text in prototypes.headers(absent).items()}
    files["compiler/version.info"] = files["opp/version.info"] = f"Version={version}\n"
    files["exports.map"] = f"{{ global: {_EXPORTED} local: {hidden}*; }};\n"

    partial = home.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    for directory in ("lib64/driver", "opp/built-in/op_impl/ai_core/tbe"):
        (partial / directory).mkdir(parents=True)
    for path, text in files.items():
        (partial / path).parent.mkdir(parents=True, exist_ok=True)
        (partial / path).write_text(text)
    link = ["g++", "-shared", "-Wl,--version-script=exports.map,-z,nodelete,-z,defs", "-o", "lib64/libascendcl.so"]
    subprocess.run([*link, *map(str, objects)], cwd=partial, check=True)
    host = ["g++", *_FLAGS, "-D_GLIBCXX_USE_CXX11_ABI=0", "-shared", str(_HOST), "-ldl", "-o", f"lib64/{HOST_LIBRARY}"]
    subprocess.run(host, cwd=partial, check=True)
    for alias in _ALIASES:
        (partial / f"lib64/lib{alias}.so").symlink_to("libascendcl.so")
    partial.rename(home)
