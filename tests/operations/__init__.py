"""Each operation beside its definition on one float64 row, in one table a topic."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest


class Operation(NamedTuple):
    ours: Callable  # of a Ragged
    on_row: Callable  # of one row, as a NumPy array
    differentiable: bool = True
    takes_features: bool = True


def or_fill(reduce, fill, least=1):
    return lambda x: reduce(x) if len(x) >= least else np.full(x.shape[1:], fill)


# A module's `SLOW` table is for operations that take long to compile, and are left to the sweep.
_modules = [importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}.")]
QUICK = {name: op for module in _modules for name, op in module.TABLE.items()}
OPERATIONS = QUICK | {k: op for m in _modules for k, op in getattr(m, "SLOW", {}).items()}


def cases(*choices, keep=lambda op: True):
    """Parameters: each operation's name with each choice. Outside the sweep, a quick operation
    gets one of the choices, in turn.
    """
    return [
        pytest.param(name, *choice, marks=[] if quick else pytest.mark.sweep)
        for i, (name, op) in enumerate(x for x in OPERATIONS.items() if keep(x[1]))
        for j, choice in enumerate(choices or [()])
        for quick in [name in QUICK and j == i % max(1, len(choices))]
    ]


def on_backends(keep=lambda op: True):
    """Parametrises `name` and `backend`."""
    return pytest.mark.parametrize(
        ("name", "backend"), cases(("native",), ("portable",), keep=keep), indirect=["backend"]
    )
