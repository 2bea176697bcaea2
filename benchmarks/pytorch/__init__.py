"""What runs in the PyTorch process. Nothing here imports MindSpore."""
