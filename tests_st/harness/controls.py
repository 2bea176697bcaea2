"""Deliberately wrong tables, with which each suite shows that it can fail."""

from dataclasses import replace

import pytest

from tests_st.cases import OPERATORS

# The operator that the controls spoil. It has a Cell, settings, gradients and contents that can be bad.
CONTROL = next(operator for operator in OPERATORS if operator.name == "moe_token_permute")


def _slightly_off(**arguments):
    first, *rest = CONTROL.reference(**arguments)
    return first * 1.001, *rest


WRONG_REFERENCE = replace(CONTROL, reference=_slightly_off)


def wrong_values():
    return pytest.raises(AssertionError, match="Not equal to tolerance")
