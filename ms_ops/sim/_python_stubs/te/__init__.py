"""Stands in for CANN's Python packages, which MindSpore imports once its Ascend plugin has loaded."""

import os
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest.mock import MagicMock

_PACKAGES = ("te", "tbe", "topi", "impl", "hccl")


def __getattr__(name: str) -> MagicMock:
    if name.startswith("__"):
        raise AttributeError(name)
    version = os.environ["ASCEND_SIM_CANN"]
    return MagicMock(version=version, __sys_version__=version)


class _Importer(Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] in _PACKAGES:
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = __getattr__


sys.meta_path.append(_Importer())
