"""NumPy stand-ins for the operators of CANN that MindSpore calls. Every module here is loaded."""
