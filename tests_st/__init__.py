"""System tests: the public API, run on a device."""
