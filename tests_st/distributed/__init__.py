"""Programs that run on every rank of a launch, and their cases. test_distributed.py starts them."""
