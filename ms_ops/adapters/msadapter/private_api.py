"""Puts back the private parts of MindSpore that msadapter 0.1.0 was written for."""

from __future__ import annotations

import functools
import importlib.metadata
import sys
from types import ModuleType
from typing import Any

import mindspore as ms


@functools.cache
def patch_for_0_1_0() -> None:
    """Lets msadapter 0.1.0 run in PyNative mode. Call it before importing msadapter. It lasts until the process ends.

    Raises:
        ImportError: If msadapter is missing or is another version, which needs no patches.
    """
    version = importlib.metadata.version("msadapter")
    if version != "0.1.0":
        raise ImportError(f"patch_for_0_1_0 is for msadapter 0.1.0 only; found {version}.")

    from mindspore import _c_expression
    from mindspore.common import _stub_tensor
    from mindspore.ops.composite.multitype_ops import logical_not_impl
    from mindspore.ops.operations import _inner_ops
    from mindspore.parallel import _ps_context

    _c_expression.Tensor = _c_expression.TensorPy
    _stub_tensor.StubTensor = _StubTensor
    _inner_ops.convert_to_ms_tensor = lambda x: _viewed_as(ms.Tensor, x)
    _inner_ops.convert_to_adapter_tensor = lambda x: _viewed_as(sys.modules["msadapter.pytorch.tensor"].Tensor, x)
    for name in ("_is_role_worker", "_clone_hash_table", "_insert_accumu_init_info"):  # the parameter server is gone
        setattr(_ps_context, name, lambda *args, **kwargs: False)
    # Its table of graph-mode operators cannot be registered any more.
    sys.modules["msadapter.pytorch._register"] = ModuleType("msadapter.pytorch._register")
    sys.modules["mindspore.ops.composite.multitype_ops.logic_not_impl"] = logical_not_impl
    for name in ("_non_persistent_buffers_set", "_state_dict_hooks", "_state_dict_pre_hooks"):
        _make_assignable(name)


class _StubTensor(ms.Tensor):
    """The base class of its tensors, which used to wrap a tensor and now is one."""

    stub = None

    def __init__(self, stub: Any = None, tensor: Any = None) -> None:
        ms.Tensor.__init__(self, tensor)

    @property
    def tensor(self) -> ms.Tensor:
        return self

    def stub_sync(self) -> ms.Tensor:
        return ms.Tensor(self)

    def _init_check(self) -> None:
        if self.has_init:
            self.init_data()


def _viewed_as(kind: type, value: Any) -> Any:
    if isinstance(value, ms.Tensor):
        value = ms.ops.Identity()(value)  # a new object that gradients flow through
        value.__class__ = kind
    return value


def _make_assignable(name: str) -> None:
    """Its Module assigns what has since become a read-only property of Cell."""
    old = vars(ms.nn.Cell).get(name)
    if isinstance(old, property) and old.fset is None:
        setattr(ms.nn.Cell, name, old.setter(lambda cell, value: vars(cell).__setitem__(name, value)))
