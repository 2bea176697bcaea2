"""The cases of our operators, from each `ms_ops/ops/<family>/cases.py`."""

from ms_ops.testing.cases import families

FAMILIES = {}
for name, module in families().items():
    FAMILIES.setdefault(getattr(module, "TEST_FAMILY", name), []).extend(module.OPERATORS)
OPERATORS = [operator for family in FAMILIES.values() for operator in family]
BY_NAME = {operator.name: operator for operator in OPERATORS}
