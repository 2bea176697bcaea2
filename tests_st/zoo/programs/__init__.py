"""Programs that the tests start, because each changes its process for good."""
