"""ms_ops inside real libraries. These tests need the environment that `make test-zoo` sets up."""
