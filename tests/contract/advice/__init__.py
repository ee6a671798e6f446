"""The advice in every error message, with one table for each part of the package.

To cover a new message, add an `Advice` to the table of its part. `entry.py` explains the parts,
and has the data. Reuse that data, because each new shape costs a compilation.
"""

import importlib
import pkgutil

_names = [m.name for m in pkgutil.iter_modules(__path__, f"{__name__}.")]
ADVICE = [x for name in _names for x in getattr(importlib.import_module(name), "ADVICE", [])]
