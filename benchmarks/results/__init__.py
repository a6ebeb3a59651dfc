"""The result of one run: its stored fields, its files, its training-data level and its table."""
