"""MindSpore compiles source text, so jobs are written out as the module that a user would write."""

import importlib.util
import itertools
import sys
import tempfile
from pathlib import Path

_DIRECTORY = tempfile.TemporaryDirectory(prefix="ms_ops_scripts_")
_NUMBERS = itertools.count()
_HEADER = """import mindspore as ms
import ms_ops
from mindspore import mint, nn, ops
gradient_of = ops.GradOperation(get_all=True, sens_param=True)
gradient_of_sum = ops.GradOperation(get_all=True)"""


class Script:
    """Each method adds a global to the module and returns its name."""

    def __init__(self):
        self._lines, self._constants = [_HEADER], {}

    def constant(self, value):
        name = f"constant_{next(_NUMBERS)}"
        self._constants[name] = value
        return name

    def function(self, parameters, *body):
        name = f"function_{next(_NUMBERS)}"
        self._lines += [f"def {name}({', '.join(parameters)}):", *(f"    {line}" for line in body)]
        return name

    def cell(self, parameters, function, recompute=False):
        name, listed = f"cell_{next(_NUMBERS)}", ", ".join(parameters)
        self._lines += [
            f"class {name.title()}(nn.Cell):",
            f"    def construct(self, {listed}):",
            f"        return {function}({listed})",
            f"{name} = {name.title()}()",
        ]
        if recompute:
            self._lines.append(f"{name}.recompute()")
        return name

    def source(self, *lines):
        self._lines += lines

    def load(self, name):
        path = Path(_DIRECTORY.name, f"script_{next(_NUMBERS)}.py")
        path.write_text("\n".join(self._lines) + "\n")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        # Kept for good: MindSpore caches graphs by the address of their function.
        module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        vars(module).update(self._constants)
        spec.loader.exec_module(module)
        return getattr(module, name)
