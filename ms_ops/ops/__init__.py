"""One module per family of operators: declarations, functions, Cells and bprops."""
