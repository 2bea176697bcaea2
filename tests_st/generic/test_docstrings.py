"""Every public function and Cell has an example in its docstring, and the example is right."""

import doctest
import inspect

import pytest

import ms_ops
import ms_ops.nn
from tests_st.cases import OPERATORS

FUNCTIONS = [getattr(ms_ops, operator.name) for operator in OPERATORS]
CELLS = [getattr(ms_ops.nn, operator.cell) for operator in OPERATORS if operator.cell]


def check_examples(docstring):
    # No globals: an example must work when it is pasted into a fresh interpreter.
    test = doctest.DocTestParser().get_doctest(docstring, {}, "docstring", None, None)
    assert any(example.want for example in test.examples), "no example shows a result"
    report = []
    results = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE).run(
        test, out=report.append
    )
    assert not results.failed, "".join(report)


@pytest.mark.parametrize("documented", FUNCTIONS + CELLS)
def test_examples(documented):
    check_examples(inspect.cleandoc(documented.__doc__))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_sections(function):
    assert [section for section in ("Args:", "Returns:", "Raises:") if section not in function.__doc__] == []


@pytest.mark.parametrize("docstring", [">>> 1 + 1\n3", "No example."])
def test_control_wrong_docstring(docstring):
    with pytest.raises(AssertionError):
        check_examples(docstring)
