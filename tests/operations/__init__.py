"""Each operation beside its definition on one float64 row, in one table a topic."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Operation(NamedTuple):
    ours: Callable  # of a Ragged
    on_row: Callable  # of one row, as a NumPy array
    differentiable: bool = True
    takes_features: bool = True


def or_fill(reduce, fill, least=1):
    return lambda x: reduce(x) if len(x) >= least else np.full(x.shape[1:], fill)


OPERATIONS = {
    name: operation
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for name, operation in importlib.import_module(module.name).TABLE.items()
}
