"""Each operation beside its definition on one float64 row, in one table a topic."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

# "accelerator" is the portable backend in the forms that a GPU or a TPU gets.
BACKENDS = ("native", "portable", "accelerator")


class Operation(NamedTuple):
    ours: Callable  # of a Ragged
    on_row: Callable  # of one row, as a NumPy array
    differentiable: bool = True
    takes_features: bool = True


def or_fill(reduce, fill, least=1):
    return lambda x: reduce(x) if len(x) >= least else np.full(x.shape[1:], fill)


_modules = [importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}.")]
OPERATIONS = {name: op for module in _modules for name, op in module.TABLE.items()}


def cases(*choices, keep=lambda op: True, table=OPERATIONS):
    """Parameters: each operation's name with each choice. Outside the sweep, an operation
    gets one of the choices, in turn.
    """
    return [
        pytest.param(
            name, *choice, marks=[] if j == i % max(1, len(choices)) else pytest.mark.sweep
        )
        for i, (name, op) in enumerate(x for x in table.items() if keep(x[1]))
        for j, choice in enumerate(choices or [()])
    ]


def on_backends(keep=lambda op: True):
    """Parametrises `name` and `backend`."""
    return pytest.mark.parametrize(
        ("name", "backend"), cases(*zip(BACKENDS), keep=keep), indirect=["backend"]
    )
