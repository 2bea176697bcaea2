def pytest_configure(config):
    config.addinivalue_line("markers", "full: runs in `make stress`, but not in `make stress-quick`")
