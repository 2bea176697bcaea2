"""The parts of train_moe.py."""
