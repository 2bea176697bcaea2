"""The `--device` option and the markers."""

import gc

import pytest

from tests_st.ascend_sim.calls import simulated

pytest.register_assert_rewrite("tests_st.harness")


def pytest_addoption(parser):
    parser.addoption("--device", choices=("CPU", "Ascend"), default="CPU", help="where the operators run")
    parser.addoption(
        "--full", action="store_true", help="run every variant of the generic suites on each simulated chip"
    )
    parser.addoption("--card", action="store_true", help="also run the generic suites on a real Ascend card")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: tests a promise that only the CPU kernels make")
    config.addinivalue_line("markers", "slow: works on very large tensors")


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
