"""`jax_debug_nans` looks at every eager step, so no step may make a NaN that it later masks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ragged import Ragged

from .operations import OPERATIONS
from .test_contract import finite_elements

# These entries ask for NaN, as the result of an empty row or as a fill.
ASK_FOR_NAN = {"mean", "std", "from_padded", "from_padded with a mask"}
CALLS = {name: op.ours for name, op in OPERATIONS.items() if name not in ASK_FOR_NAN} | {
    "mean": lambda r: r.mean(fill=0),
    "std": lambda r: r.std(fill=0),
}
ROWS = np.float32([1.5, -1, 0, 2, 2, 0.25, 0, 0, 0]), [0, 3, 3, 5, 6, 6]


@pytest.mark.parametrize("name", CALLS)
def test_values(name):
    with jax.debug_nans():
        out = CALLS[name](Ragged(*ROWS))
    assert not any(np.isnan(x).any() for x in jax.tree.leaves(out))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in ("std", "logsumexp", "map") else pytest.mark.sweep)
        for name in CALLS
        if OPERATIONS[name].differentiable
    ],
)
def test_gradients(name):
    r = Ragged(*ROWS)
    with jax.debug_nans():
        slope = jax.grad(lambda x: jnp.sum(finite_elements(CALLS[name](r.with_values(x)))))(
            r.values
        )
    assert np.isfinite(slope).all()
