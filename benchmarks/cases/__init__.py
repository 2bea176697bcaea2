"""One module per family. Its `cases` function takes one entry of the config's sizes and yields Cases."""
