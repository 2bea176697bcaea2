"""Imports go one way, and MindSpore's private API is used in one place."""

import ast
from pathlib import Path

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
        if level == len(parts) and names[0] in LAYERS and parts[0] in LAYERS:
            if LAYERS.index(names[0]) > LAYERS.index(parts[0]):
                yield f"imports the higher layer {names[0]}"
        elif level == 0 and names[0] == "mindspore":
            if parts[0] == "core":
                yield "imports MindSpore"
            if any(name.startswith("_") for name in names) and parts[-1] != "private_api.py":
                yield "imports a private part of MindSpore"


def test_the_package_keeps_its_layers():
    found = {path: list(faults(path.relative_to(PACKAGE).parts, path.read_text())) for path in PACKAGE.rglob("*.py")}
    assert len(found) > 10
    assert not {path: problems for path, problems in found.items() if problems}


def test_control_each_kind_of_fault_is_found():
    source = "from ..ops import rope\nfrom mindspore._c_expression import MSContext"
    assert len(list(faults(("core", "call.py"), source))) == 3
