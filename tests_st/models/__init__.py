"""The model-level building blocks. Like the generic suites, these run on every device."""
