"""Nested inputs with junk in every padding, and a reader of results that trusts no library code."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

from ragged import Ragged

from ..harness import layouts, random_rows

# The number of rows, and then the capacity of each level.
SIZES = {2: (3, 7, 17), 3: (3, 6, 11, 23)}


def nested_layouts(sizes):
    """Lengths for each level. Rows in an outer padding get some too, for a constructor to empty."""
    return st.tuples(*(layouts(rows, slots) for rows, slots in itertools.pairwise(sizes)))


def nested_with_nan(lengths, capacity, seed=0, features=(), dtype=np.float32, draw=None):
    """NaN is in every slot that the outermost rows do not reach."""
    offsets, total = [np.cumsum([0, *n]) for n in lengths], -1
    for bounds in offsets:
        total = bounds[total]
    out = np.full((capacity, *features), np.nan, dtype)
    out[:total] = draw(total) if draw else random_rows(seed, [total], features)[0]
    out = jnp.asarray(out)
    for bounds in reversed(offsets):
        out = Ragged(out, bounds)
    return out


def lists_of(x):
    """Python lists, with one dict per element for a record, as Awkward has them."""
    if isinstance(x, Ragged):
        slots = lists_of(x.values)
        return [slots[a:b] for a, b in itertools.pairwise(np.asarray(x.offsets))]
    if isinstance(x, dict):
        return [
            dict(zip(x, item, strict=True)) for item in zip(*map(lists_of, x.values()), strict=True)
        ]
    return np.asarray(x).tolist()


def assert_lists(actual, expected):
    (ours, form), (theirs, wanted) = jax.tree.flatten(lists_of(actual)), jax.tree.flatten(expected)
    assert form == wanted, (lists_of(actual), expected)
    np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol=1e-5, atol=1e-5)


def assert_padding_is_empty(r):
    """What `r.with_values(f(r.values))` relies on."""
    if isinstance(r, Ragged):
        for inner in jax.tree.leaves(r.values, is_leaf=lambda x: isinstance(x, Ragged)):
            if isinstance(inner, Ragged):
                assert not np.diff(inner.offsets)[r.offsets[-1] :].any()
                assert_padding_is_empty(inner)
