"""Rows padded to a few widths, so that any function can run on each whole row."""
