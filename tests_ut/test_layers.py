"""The layers that `make lint` enforces with import-linter, and the place of MindSpore's private API."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def private_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            for alias in node.names:
                names = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if names[0] == "mindspore" and any(name.startswith("_") for name in names):
                    yield ".".join(names)


def test_private_api_is_used_only_by_modules_that_say_so():
    paths = [path for path in (ROOT / "ms_ops").rglob("*.py") if "sim" not in path.relative_to(ROOT).parts]
    users = {path.name for path in paths if any(private_imports(path.read_text()))}
    assert "private_api.py" in users and all(name.startswith("private_") for name in users)


def test_control_a_private_import_is_found():
    assert list(private_imports("from mindspore._c_expression import X\nimport mindspore.ops")) == [
        "mindspore._c_expression.X"
    ]


@pytest.mark.parametrize(
    ("module", "line", "contract"),
    [
        ("_core/call.py", "", None),
        ("_core/call.py", "from ..ops import rope", "Imports go one way"),
        ("_core/call.py", "from ms_ops import _runtime", "Imports go one way"),
        ("_core/call.py", "from .. import add_n", "Imports go one way"),
        ("_core/call.py", "from mindspore import Tensor", "The core does not know MindSpore"),
        ("ops/shapes.py", "from .._core import call", "Operators and blocks use only the public library"),
        ("sim/__init__.py", "from .. import library", "The simulator shares no code with what it judges"),
    ],
)
def test_each_contract_holds_and_can_be_broken(tmp_path, module, line, contract):
    shutil.copytree(ROOT / "ms_ops", tmp_path / "ms_ops", ignore=shutil.ignore_patterns("_lib", "__pycache__"))
    with (tmp_path / "ms_ops" / module).open("a") as file:
        file.write(f"{line}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--config", ROOT / "pyproject.toml"]
    run = subprocess.run(command, cwd=tmp_path, env={"COLUMNS": "200"}, capture_output=True, text=True, timeout=120)
    assert (f"{contract} BROKEN" in run.stdout) if contract else run.returncode == 0, run.stdout
