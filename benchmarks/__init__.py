"""Times ms_ops against its alternatives. Run `python -m benchmarks --help`."""
