"""What every operation needs: recognising and building a `Ragged`, reaching its fields, reading
arguments, checking them, and calling a user's function.
"""
