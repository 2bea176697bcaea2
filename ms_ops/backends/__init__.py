"""Turns declarations into `ops.Custom` primitives for the device in use."""
