"""Tests that run inside the simulator. `test_on_simulator.py` starts them."""
