"""One module per family, each with a list `OPERATORS`. A new module is found by itself."""

import importlib
import pkgutil

OPERATORS = [
    operator
    for family in pkgutil.iter_modules(__path__)
    for operator in importlib.import_module(f"{__name__}.{family.name}").OPERATORS
]
BY_NAME = {operator.name: operator for operator in OPERATORS}
