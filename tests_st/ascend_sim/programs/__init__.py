"""Programs that test_simulator.py runs inside the simulator."""
