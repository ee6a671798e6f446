"""Operators and NumPy's functions, which compute each element from the operands' matching ones."""
