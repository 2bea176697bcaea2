"""Suites that read the tables in `cases` and name no operator, and the faults known from the field."""
