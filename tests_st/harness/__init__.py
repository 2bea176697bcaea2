"""What the tables and the generic suites share."""
