"""Imports go one way, and MindSpore's private API is used only in modules that say so in their names."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "ms_ops"
LAYERS = ["core", "backends", "parallel", "ops", "adapters"]


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield node.level, [*filter(None, (node.module or "").split(".")), alias.name]


def faults(parts, source):
    for level, names in imports(source):
        within = names if level == len(parts) else names[1:] if level == 0 and names[0] == "ms_ops" else None
        if within is not None and parts[0] in LAYERS:
            layer = within[0] if within and within[0] in LAYERS else "ops"  # whose functions the package exports
            if LAYERS.index(layer) > LAYERS.index(parts[0]):
                yield f"imports the higher layer {layer}"
        elif level == 0 and names[0] == "mindspore":
            if parts[0] == "core":
                yield "imports MindSpore"
            if any(name.startswith("_") for name in names) and not parts[-1].startswith("private_"):
                yield "imports a private part of MindSpore"


def test_the_package_keeps_its_layers():
    found = {path: list(faults(path.relative_to(PACKAGE).parts, path.read_text())) for path in PACKAGE.rglob("*.py")}
    assert len(found) > 10
    assert not {path: problems for path, problems in found.items() if problems}


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("from ..ops import rope", 1),
        ("from .. import add_n", 1),
        ("from ms_ops.ops import rope", 1),
        ("from ms_ops import backends", 1),
        ("import ms_ops.parallel.graph", 1),
        ("import ms_ops", 1),
        ("from mindspore._c_expression import MSContext", 2),
        ("from ms_ops.core import call", 0),
    ],
)
def test_control_each_kind_of_fault_is_found(source, count):
    assert len(list(faults(("core", "call.py"), source))) == count
