"""Parametrising a test over the tables."""

import pytest

from tests_st.cases import OPERATORS
from tests_st.harness.running import MODES

_MOST_ELEMENTS_TO_DIFFERENTIATE = 400


def operators_with(column):
    chosen = [operator for operator in OPERATORS if getattr(operator, column)]
    return pytest.mark.parametrize("operator", chosen, ids=repr)


every_operator = operators_with("name")
every_mode = pytest.mark.parametrize("mode", MODES)


def small_samples(operator):
    """Finite differences take two evaluations per element."""
    return [sample for sample in operator.samples if sum(sample.sizes) <= _MOST_ELEMENTS_TO_DIFFERENTIATE]


def spread(samples, count):
    """At most `count` samples, evenly spaced."""
    return samples[:: -(-len(samples) // count)]
