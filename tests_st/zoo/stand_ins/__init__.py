"""Cases that call every NumPy stand-in through MindSpore. They run inside the simulator."""
