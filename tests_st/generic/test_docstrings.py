"""Every public function and Cell has an example in its docstring, and the example is right."""

import doctest
import inspect
from pathlib import Path

import pytest

import ms_ops
from ms_ops import library

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (ms_ops, ms_ops.nn, ms_ops.parallel)
    for name, value in vars(module).items()
    if callable(value) and not name.startswith("_") and value is not ms_ops.parallel.LayoutPlan
} | {"library.operator": library.operator, "library.explain": library.explain}


def check_examples(documented):
    # No globals: an example must work when it is pasted into a fresh interpreter.
    [test] = doctest.DocTestFinder(recurse=False).find(
        documented, "docstring", module=False, globs={"__name__": "docs"}
    )
    assert any(example.want for example in test.examples), "no example shows a result"
    assert not doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", PUBLIC)
def test_examples(name):
    check_examples(PUBLIC[name])


def test_no_example_in_the_package_is_left_out():
    sources = (path.read_text() for path in Path(ms_ops.__file__).parent.rglob("*.py"))
    assert sum(source.count("Examples:") for source in sources) == len(PUBLIC)


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if inspect.isfunction(value)])
def test_sections(name):
    assert [section for section in ("Args:", "Returns:", "Raises:") if section not in PUBLIC[name].__doc__] == []


@pytest.mark.parametrize("docstring", [">>> 1 + 1\n3", "No example."])
def test_control_wrong_docstring(docstring):
    with pytest.raises(AssertionError):
        check_examples(docstring)
