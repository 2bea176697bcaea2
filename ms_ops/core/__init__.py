"""Declarations, dimension rules and argument checks. Nothing here imports MindSpore."""
