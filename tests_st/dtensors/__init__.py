"""The HyperParallel adapter. `make test-hyper-parallel` runs it on the library itself, and the rest on an imitation."""
