"""Rows padded to a few widths, so that any function can run on each whole row."""

# Saved pickles name these two classes by this path.
from .view import Bucket, Bucketed

__all__ = ["Bucket", "Bucketed"]
