"""The options and the markers."""

import gc

import pytest

from tests_st.ascend_sim.calls import simulated

pytest.register_assert_rewrite("tests_st.harness")


def pytest_addoption(parser):
    parser.addoption("--device", choices=("CPU", "Ascend"), default="CPU", help="where the operators run")
    parser.addoption(
        "--full", action="store_true", help="run every variant of the generic suites on each simulated chip"
    )
    parser.addoption("--quick", action="store_true", help="only the quick tests, unless others are asked for")
    parser.addoption("--family", help="every test of this family of operators, or of this operator's family")
    parser.addoption("--card", action="store_true", help="also run the generic suites on a real Ascend card")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: tests a promise that only the CPU kernels make")
    config.addinivalue_line("markers", "slow: works on very large tensors")
    config.addinivalue_line("markers", "quick: part of `make test`, although it compiles or launches")
    chosen_family(config)


def chosen_family(config):
    from tests_st.choosing import Family  # not before pytest can rewrite the harness's asserts

    try:
        return config.getoption("--family") and Family.named(config.getoption("--family"))
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_collection_modifyitems(config, items):
    from tests_st.choosing import is_quick

    asks_for_others = any(map(config.getoption, ("--full", "--card", "keyword", "markexpr", "file_or_dir")))
    if family := chosen_family(config):
        is_wanted = family.has
    elif config.getoption("--quick") and not asks_for_others:
        is_wanted = is_quick
    else:
        return
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_ignore_collect(collection_path):
    return True if collection_path.name == "ascend" and not simulated() else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu_only") and item.config.getoption("--device") != "CPU":
        pytest.skip("only the CPU kernels make this promise")


def pytest_collection_finish(session):
    """Before any test, those of tests_ut too: MindSpore takes no device once an operator has run."""
    import mindspore as ms

    ms.set_device(session.config.getoption("--device"))
    gc.freeze()  # A Cell runs the collector when it compiles; scanning all of MindSpore would double that time.


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session")
def family(request):
    """The one that `--family` names, or None."""
    return chosen_family(request.config)
