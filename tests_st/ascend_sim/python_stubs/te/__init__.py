"""Stands in for CANN's Python packages, which MindSpore imports once its Ascend plugin has loaded."""

import importlib.machinery
import os
import sys
from unittest.mock import MagicMock

_PACKAGES = ("te", "tbe", "topi", "impl", "hccl")


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    version = os.environ["ASCEND_SIM_CANN"]
    return MagicMock(version=version, __sys_version__=version)


class _Importer:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in _PACKAGES:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(_Importer())
