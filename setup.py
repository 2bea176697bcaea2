"""Builds the native libraries. Only the eager launcher is tied to a version of Python and of MindSpore."""

import importlib.metadata
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path("custom_kernels")
FAMILIES = ROOT / "cpu" / "families"
HEADERS = ROOT / "include"
INSTALLED_HEADERS = Path("ms_ops", "_lib", "include")
LAUNCHER = "ms_ops._lib.launcher"
LAUNCHER_RECORD = Path("ms_ops", "_lib", "launcher_built_against.txt")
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
LAUNCHER_FLAGS = [*OPERATOR_FLAGS, "-DNDEBUG", "-DENABLE_FAST_HASH_TABLE=1"]  # as MindSpore was built
SIMULATOR_FLAGS = ["-fwrapv", "-Wno-unused-parameter"]
LIBRARIES = {
    "ms_ops._lib.libms_ops_cpu": Library(
        ["common/*.cc", "cpu/*.cc", "cpu/runtime/*.cc", "cpu/families/*.cc"], "-O3", OPERATOR_FLAGS, []
    ),
    "ms_ops._lib.libms_ops_ascend": Library(["common/*.cc", "ascend/*.cc"], "-O3", OPERATOR_FLAGS, []),
    LAUNCHER: Library(["launcher/*.cc", "ascend/recipe.cc"], "-O2", LAUNCHER_FLAGS, ["-Wl,-z,now"]),
    # `ms_ops.sim` renames symbols in a copy of this one, and can rebuild only the System V kind of hash table.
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


MINDSPORE_INCLUDES = [
    *(".", "third_party", "third_party/include", "third_party/robin_hood_hashing"),
    *(f"mindspore/{each}" for each in ("include", "core/include", "core/mindrt/include", "core/mindrt")),
    *(f"mindspore/{each}" for each in ("ops", "ops/include", "ops/kernel/include", "ccsrc", "ccsrc/include")),
]
MINDSPORE_LIBRARIES = [
    *("core", "common", "backend_common", "hardware_abstract", "profiler"),
    *("pyboost", "pynative", "pynative_utils", "runtime_pipeline", "runtime_utils"),
]


def installed_mindspore() -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution("mindspore")
    except importlib.metadata.PackageNotFoundError:
        raise SystemExit(
            "error: ms_ops is built against MindSpore; install that first, or let pip isolate the build"
        ) from None


def with_mindspore(recipe: Library) -> Library:
    """Without a run path, because `import mindspore` has loaded its libraries by the time that ours is."""
    home = Path(str(installed_mindspore().locate_file("mindspore")))
    includes = [*(home / "include" / each for each in MINDSPORE_INCLUDES), sysconfig.get_path("include")]
    links = [f"-L{home / 'lib'}", "-Wl,--as-needed", *(f"-lmindspore_{each}" for each in MINDSPORE_LIBRARIES)]
    return replace(
        recipe,
        compile_flags=[*recipe.compile_flags, *(f"-isystem{each}" for each in includes)],
        link_flags=[*recipe.link_flags, *links],
    )


def sources_of(recipe: Library) -> list[Path]:
    return [path for pattern in recipe.patterns for path in sorted(ROOT.glob(pattern))]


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
    user_options = [*build_ext.user_options, ("only-launcher", None, "build nothing but the eager launcher")]
    boolean_options = [*build_ext.boolean_options, "only-launcher"]
    only_launcher = False

    def get_ext_filename(self, fullname: str) -> str:
        is_a_module = fullname.rpartition(".")[2] == "launcher"
        return super().get_ext_filename(fullname) if is_a_module else os.path.join(*fullname.split(".")) + ".so"

    def run(self) -> None:
        compiler = words_of("CXX", "c++")
        if not shutil.which(compiler[0]):
            raise SystemExit(f"error: ms_ops needs a C++17 compiler, but {compiler[0]!r} was not found; set CXX")
        recipes = ({} if self.only_launcher else LIBRARIES) | {LAUNCHER: with_mindspore(LIBRARIES[LAUNCHER])}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            # The launcher first: it has the unit that takes longest.
            names = sorted(recipes, key=lambda name: name != LAUNCHER)
            compiling = {name: self.compile_objects(pool, compiler, name, recipes[name]) for name in names}
            for name, pending in compiling.items():
                filename, objects = self.get_ext_filename(name), list(pending)
                library = Path(self.build_temp, filename)
                flags = [*LINK_FLAGS, *words_of("LDFLAGS"), *recipes[name].link_flags]
                make(library, [*compiler, *map(str, objects), *flags], [*objects, EXPORTS])
                for root in self.destinations():
                    install(library, root / filename)
        for root in self.destinations():
            install_headers(root / INSTALLED_HEADERS)
            (root / LAUNCHER_RECORD).write_text(installed_mindspore().version)

    def destinations(self) -> list[Path]:
        return [Path(self.build_lib), *[Path()] * bool(self.inplace)]

    def compile_objects(self, pool: Executor, compiler: list[str], name: str, recipe: Library) -> Iterator[Path]:
        """Starts the compilers, and yields the object files in link order."""
        command = [*compiler, recipe.optimisation, *words_of("CXXFLAGS"), *COMPILE_FLAGS, *recipe.compile_flags]
        if os.environ.get("MS_OPS_WERROR") == "1":
            command.append("-Werror")
        on_x86 = subprocess.check_output([*compiler, "-dumpmachine"], text=True).startswith("x86_64")
        isas, sources = list(INSTRUCTION_SETS) if on_x86 else ["portable"], sources_of(recipe)
        units = [(source, "baseline") for source in sources if source.parent != FAMILIES]
        units += [(source, isa) for isa in isas for source in sources if source.parent == FAMILIES]
        # `-MM` leaves out system headers, as MindSpore's are, so its version has to tell when they have changed.
        folder = Path(self.build_temp, f"{name}-{installed_mindspore().version}" if name == LAUNCHER else name)

        def compile_unit(unit: tuple[Path, str]) -> Path:
            source, isa = unit
            target = folder / source.with_suffix(f".{isa}.o")
            if source == STUBS:
                source = target.with_suffix(".cc")
                make(source, [sys.executable, str(STUBS), str(SYMBOLS)], [STUBS, SYMBOLS])
            unit_command = [*command, *INSTRUCTION_SETS.get(isa, []), str(source)]
            rule = subprocess.run([*unit_command, "-MM", "-MG"], stdout=subprocess.PIPE, text=True, check=False).stdout
            included = [Path(word) for word in rule.split() if Path(word).is_file()]
            make(target, [*unit_command, "-c"], [source, *included])
            return target

        return pool.map(compile_unit, units)


setup(
    ext_modules=[Extension(name, list(map(str, sources_of(recipe)))) for name, recipe in LIBRARIES.items()],
    cmdclass={"build_ext": BuildLibraries},
)
