"""Builds the native libraries. They use neither Python.h nor MindSpore, so one wheel serves every Python version."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path("custom_kernels")
FAMILIES = ROOT / "cpu" / "families"
HEADERS = ROOT / "include"
INSTALLED_HEADERS = Path("ms_ops", "_lib", "include")
STUBS = ROOT / "sim" / "stubs.py"
SYMBOLS = Path("ms_ops", "sim", "symbols.txt")
EXPORTS = ROOT / "sim" / "exports.map"

COMPILE_FLAGS = [
    *("-std=c++17", "-fPIC", "-pthread", "-Wall", "-Wextra", f"-I{ROOT}", f"-I{HEADERS}"),
    "-D_GLIBCXX_USE_CXX11_ABI=0",  # MindSpore passes std::string in the old layout.
    "-ffp-contract=off",  # Rounding must not depend on which multiplications the compiler chose to fuse.
    "-fno-lto",  # See INSTRUCTION_SETS.
]
# nodelete: MindSpore closes the library while our threads still sleep in it.
LINK_FLAGS = ["-shared", "-pthread", "-Wl,-z,nodelete", "-ldl"]


@dataclass
class Library:
    patterns: list[str]
    optimisation: str
    compile_flags: list[str]
    link_flags: list[str]


OPERATOR_FLAGS = ["-fvisibility=hidden"]
SIMULATOR_FLAGS = ["-fwrapv", "-Wno-unused-parameter"]
LIBRARIES = {
    "ms_ops._lib.libms_ops_cpu": Library(
        ["common/*.cc", "cpu/*.cc", "cpu/runtime/*.cc", "cpu/families/*.cc"], "-O3", OPERATOR_FLAGS, []
    ),
    "ms_ops._lib.libms_ops_ascend": Library(["common/*.cc", "ascend/*.cc"], "-O3", OPERATOR_FLAGS, []),
    # The launcher renames symbols in a copy of this one, and can rebuild only the System V kind of hash table.
    "ms_ops.sim._lib.libsimulated_cann": Library(
        ["sim/*.cc", "sim/stubs.py"],
        "-O1",
        SIMULATOR_FLAGS,
        [f"-Wl,--version-script={EXPORTS}", "-Wl,--hash-style=sysv"],
    ),
    "ms_ops.sim._lib.libsimulated_host": Library(["sim/preload/*.cc"], "-O1", SIMULATOR_FLAGS, []),
}

# Each family is compiled once per entry. Objects are linked in this order, after all baseline code: the linker keeps
# the first copy of an inline function (std::vector's, say), so no caller gets a copy wider than its own code.
INSTRUCTION_SETS = {
    "portable": ["-DMS_OPS_INSTRUCTION_SET=MS_OPS_PORTABLE"],
    "avx2": ["-DMS_OPS_INSTRUCTION_SET=MS_OPS_AVX2", "-mavx2", "-mfma", "-mf16c"],
    "avx512": [
        "-DMS_OPS_INSTRUCTION_SET=MS_OPS_AVX512",
        *("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mf16c"),
    ],
}


def words_of(variable: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(variable) or default)


def make(target: Path, command: list[str], inputs: list[Path]) -> None:
    """Runs the command unless `target` came from the same command and the same inputs."""
    record = target.with_name(target.name + ".json")
    recipe = json.dumps([command, {str(path): path.stat().st_mtime_ns for path in inputs}])
    if target.exists() and record.exists() and record.read_text() == recipe:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    record.unlink(missing_ok=True)
    if subprocess.run([*command, "-o", str(target)], check=False).returncode:
        raise SystemExit(f"error: this command failed: {shlex.join(command)}")
    record.write_text(recipe)


def install(library: Path, target: Path) -> None:
    """Renames a copy into place, because overwriting a loaded library crashes the processes that use it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{os.getpid()}.tmp")
    shutil.copy2(library, draft)
    draft.replace(target)


def install_headers(target: Path) -> None:
    """Users build their own kernels against these. A header that is gone from the sources must not linger."""
    if target.exists():
        shutil.rmtree(target)
    shutil.copytree(HEADERS, target)


class BuildLibraries(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def run(self) -> None:
        compiler = words_of("CXX", "c++")
        if not shutil.which(compiler[0]):
            raise SystemExit(f"error: ms_ops needs a C++17 compiler, but {compiler[0]!r} was not found; set CXX")
        for extension in self.extensions:
            filename = self.get_ext_filename(extension.name)
            library = Path(self.build_temp, filename)
            recipe = LIBRARIES[extension.name]
            objects = self.compile_objects(compiler, [Path(source) for source in extension.sources], recipe)
            flags = [*LINK_FLAGS, *words_of("LDFLAGS"), *recipe.link_flags]
            make(library, [*compiler, *map(str, objects), *flags], [*objects, EXPORTS])
            install(library, Path(self.build_lib, filename))
            if self.inplace:
                install(library, Path(filename))
        install_headers(self.build_lib / INSTALLED_HEADERS)
        if self.inplace:
            install_headers(INSTALLED_HEADERS)

    def compile_objects(self, compiler: list[str], sources: list[Path], recipe: Library) -> list[Path]:
        """Returns the object files in link order."""
        command = [*compiler, recipe.optimisation, *words_of("CXXFLAGS"), *COMPILE_FLAGS, *recipe.compile_flags]
        if os.environ.get("MS_OPS_WERROR") == "1":
            command.append("-Werror")
        on_x86 = subprocess.check_output([*compiler, "-dumpmachine"], text=True).startswith("x86_64")
        isas = list(INSTRUCTION_SETS) if on_x86 else ["portable"]
        units = [(source, "baseline") for source in sources if source.parent != FAMILIES]
        units += [(source, isa) for isa in isas for source in sources if source.parent == FAMILIES]

        def compile_unit(unit: tuple[Path, str]) -> Path:
            source, isa = unit
            target = Path(self.build_temp, source.with_suffix(f".{isa}.o"))
            if source == STUBS:
                source = target.with_suffix(".cc")
                make(source, [sys.executable, str(STUBS), str(SYMBOLS)], [STUBS, SYMBOLS])
            unit_command = [*command, *INSTRUCTION_SETS.get(isa, []), str(source)]
            rule = subprocess.run([*unit_command, "-MM", "-MG"], stdout=subprocess.PIPE, text=True, check=False).stdout
            included = [Path(word) for word in rule.split() if Path(word).is_file()]
            make(target, [*unit_command, "-c"], [source, *included])
            return target

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return list(pool.map(compile_unit, units))


class PlatformWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[
        Extension(name, [str(path) for pattern in library.patterns for path in sorted(ROOT.glob(pattern))])
        for name, library in LIBRARIES.items()
    ],
    cmdclass={"build_ext": BuildLibraries, "bdist_wheel": PlatformWheel},
)
