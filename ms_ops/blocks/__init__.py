"""The operators as a model calls them. Like the operators, these use nothing of ms_ops but `library` and those."""
