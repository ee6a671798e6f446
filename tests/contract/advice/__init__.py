"""The advice in every error message, with one table for each layer of the package.

To cover a new message, add an `Advice` to the table of its layer. `entry.py` explains the parts,
and has the data. Reuse that data, because each new shape costs a compilation.
"""

from . import buckets, core, data, index, ops

ADVICE = [*core.ADVICE, *index.ADVICE, *ops.ADVICE, *buckets.ADVICE, *data.ADVICE]
