"""One module per family, each with a list `OPERATORS`. A new module is found by itself."""

import importlib
import pkgutil

FAMILIES = {
    family.name: importlib.import_module(f"{__name__}.{family.name}").OPERATORS
    for family in pkgutil.iter_modules(__path__)
}
OPERATORS = [operator for family in FAMILIES.values() for operator in family]
BY_NAME = {operator.name: operator for operator in OPERATORS}
