"""The facts about a machine that a bug report needs."""

from __future__ import annotations

import os
import platform

import mindspore as ms
import numpy as np

import ms_ops

from .._runtime import launcher, native
from .._runtime.ascend.target import cann_home, this_target


def software() -> dict[str, object]:
    return {
        "ms_ops": ms_ops.__version__,
        "MindSpore": ms.__version__,
        "NumPy": np.__version__,
        "Python": platform.python_version(),
        "system": platform.platform(),
        "eager calls": "the launcher" if launcher.chosen == launcher.LAUNCHER else "ops.Custom, the fallback",
        "variables": {name: value for name, value in os.environ.items() if name.startswith(("MS_OPS_", "MS_DEV_"))},
    }


def hardware() -> dict[str, object]:
    library, device = native.cpu_library(), ms.get_context("device_target")
    facts: dict[str, object] = {
        "instruction set": library.MsOpsInstructionSet().decode(),
        "CPU threads": library.MsOpsThreadCount(),
        "device": device,
    }
    if device == "Ascend":
        facts |= {"chip": this_target().chip, "CANN home": cann_home(), "CANN": _cann_version()}
    return facts


def _cann_version() -> str:
    files = [*sorted(cann_home().glob("*/version.info")), *cann_home().glob("version.*")]
    lines = [line for file in files for line in file.read_text(errors="replace").splitlines()]
    return next((line.partition("=")[2] for line in lines if "version=" in line.lower()), "no version file found")
