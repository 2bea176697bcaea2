"""Runs a call on CANN: through its aclnn function, or along a detour."""
