"""A whole dropless mixture-of-experts layer, forward and backward, against PyTorch."""
