"""`jax_debug_nans` looks at every eager step, so no step may make a NaN that it later masks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ragged import Ragged, ops

from ..operations import OPERATIONS, cases
from .test_operations import finite_elements

# These entries ask for NaN, as the result of an empty row or as a fill.
INSTEAD = {
    "mean": lambda r: r.mean(fill=0),
    "std": lambda r: r.std(fill=0),
    "segment_mean": lambda r: ops.segment_mean(r.values, r.valid.astype("int32") - 1, 1),
    "quantile": lambda r: r.quantile(0.3, fill=0),
    "unique, top_k and median": lambda r: r.unique().top_k(4).median(fill=0),
    "from_padded": lambda r: Ragged.from_padded(r.to_padded()[0], r.lengths),
    "from_padded with a mask": lambda r: Ragged.from_padded(
        r.to_padded()[0], mask=r.to_padded()[1]
    ),
}
CALLS = {name: op.ours for name, op in OPERATIONS.items()} | INSTEAD
ROWS = np.float32([1.5, -1, 0, 2, 2, 0.25, 0, 0, 0]), [0, 3, 3, 5, 6, 6]


@pytest.mark.parametrize("name", cases())
def test_values(name):
    with jax.debug_nans():
        out = CALLS[name](Ragged(*ROWS))
    assert not any(np.isnan(x).any() for x in jax.tree.leaves(out))


@pytest.mark.sweep
@pytest.mark.parametrize("name", cases(keep=lambda op: op.differentiable))
def test_gradients(name):
    r = Ragged(*ROWS)
    with jax.debug_nans():
        slope = jax.grad(lambda x: jnp.sum(finite_elements(CALLS[name](r.with_values(x)))))(
            r.values
        )
    assert np.isfinite(slope).all()
