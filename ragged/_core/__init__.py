"""What every operation needs: recognising and building a `Ragged`, reaching its fields, reading
arguments, checking them, and calling a user's function.

Words that these files use:

- *Concrete* data has values that Python can read now. *Traced* data, as inside `jit`, has not.
- A parameter called `name` or `what` is the argument or the operation that an error should name.
- A parameter called `advice` is the last part of an error, which tells the user what to do.
"""
