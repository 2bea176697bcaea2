"""Prints the names that importing ms_ops and its adapters rebinds in MindSpore, and the libraries that it loads."""

import importlib
import json
import sys

import mindspore as ms


def bindings():
    spaces = {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "mindspore"}
    spaces |= {kind.__name__: kind for kind in (ms.Tensor, ms.Parameter, ms.nn.Cell, ms.ops.Primitive, ms.ops.Custom)}
    return {
        f"{space}.{name}": value
        for space, holder in spaces.items()
        for name, value in vars(holder).items()
        if callable(value) or isinstance(value, (property, type(sys)))
    }


def rebound(before):
    after = bindings()
    return sorted(name for name, value in before.items() if after.get(name) is not value)


before = bindings()
for module in ("ms_ops", "ms_ops.adapters.mindformers", "ms_ops.adapters.msadapter"):
    importlib.import_module(module)
report = {"rebound": rebound(before), "loaded": sorted({name.partition(".")[0] for name in sys.modules})}
sys.modules["ms_ops.adapters.msadapter"].patch_for_0_1_0()
print(json.dumps(report | {"rebound_by_patches": rebound(before)}))
