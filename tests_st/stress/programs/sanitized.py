"""Runs pytest, or with `overrun` a plan that reads past its numbers, on the launcher built with AddressSanitizer."""

import importlib.util
import sys

import mindspore as ms
import pytest

from tests_st.harness.launching import ROOT

if __name__ == "__main__":
    [path] = ROOT.glob("build/stress/launcher/ms_ops/_lib/launcher.*.so")
    spec = importlib.util.spec_from_file_location("ms_ops._lib.launcher", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if sys.argv[1:] != ["overrun"]:
        sys.exit(pytest.main(sys.argv[1:]))

    import ms_ops
    from ms_ops._core.tracing import Trace

    Trace.export = lambda self, number, export=Trace.export: export(self, number) + 1
    ms_ops.tensor_move(ms.Tensor([1.0]))
