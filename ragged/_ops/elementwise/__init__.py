"""Operators and NumPy's functions, which compute each element from the operands at its place."""

from .operands import apply, line_up
from .operators import where

__all__ = ["apply", "line_up", "where"]
