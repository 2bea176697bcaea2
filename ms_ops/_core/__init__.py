"""Declarations, dimension rules, argument checks, routes and sharding. Nothing here imports MindSpore."""
