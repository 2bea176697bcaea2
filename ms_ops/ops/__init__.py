"""The operators, a package for each family. They use nothing of ms_ops but `library`, as an outsider's would."""
