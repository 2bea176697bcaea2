import collections
import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

import ms_ops.adapters.mindformers
from ms_ops._runtime import native
from tests_st.harness.launching import ROOT

# mindformers starts a log as it is imported, by default in the current directory.
_LOGS = tempfile.TemporaryDirectory()
os.environ["LOCAL_DEFAULT_PATH"] = _LOGS.name


@pytest.fixture(scope="session", autouse=True)
def counting_library(tmp_path_factory):
    """Comes before the first call of any test, because a primitive remembers its library."""
    real, counting = native.library_path("cpu"), str(tmp_path_factory.mktemp("counting") / "libcounting.so")
    flags = "-std=c++17 -shared -fPIC -Wall -Wextra -Werror -D_GLIBCXX_USE_CXX11_ABI=0 -Wl,--no-as-needed".split()
    sources = [f"-I{ROOT / 'custom_kernels'}", Path(__file__).with_name("counting.cc"), real]
    subprocess.run(["g++", *flags, f'-DREAL_LIBRARY="{real}"', *sources, "-ldl", "-o", counting], check=True)
    library = ctypes.CDLL(counting)
    library.TakeLaunches.restype = ctypes.c_char_p
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native.cpu_library(), "MsOpsOne", library.MsOpsOne)  # for eager calls
        patch.setattr(native, "library_path", lambda name: counting)
        yield library


@pytest.fixture
def launches(counting_library):
    """`launches()` counts our kernels' launches since it was last called. Read the results first."""
    counting_library.TakeLaunches()
    return lambda: collections.Counter(counting_library.TakeLaunches().decode().split())


@pytest.fixture
def adapter():
    yield ms_ops.adapters.mindformers
    ms_ops.adapters.mindformers.disable()
