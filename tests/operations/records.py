"""Fields, NumPy's functions, tuples of axes, and what reads the rows as if they were padded."""

import jax.numpy as jnp
import numpy as np

import ragged

from . import Operation


def derived_field(r):
    record = ragged.zip(a=r, b=r).with_fields(b=r * r, c=r.sum(keepdims=True))
    fields = record[["b", "c"]].split_fields()
    return fields["b"] * fields["c"]


def numpy_functions(x):
    return np.where(x > 0.2, np.arctanh(np.clip(x, -0.9, 0.8)), np.maximum(np.exp(x), 0.7))


def mean_of_two_axes(r):
    doubled = r[..., None] * jnp.array([1.0, -3.0], r.dtype)
    return doubled.mean((-1, 1), where=doubled > 0.2, fill=0)


def row_mean_of_two_axes(x):
    both = np.concatenate([x, -3 * x])
    return both.sum(0, where=both > 0.2) / np.maximum((both > 0.2).sum(0), 1)


def transposed_and_back(r):
    """Sorting the transposed elements by their slots must restore the rows."""
    record = ragged.zip(x=r, slot=r.with_values(jnp.arange(r.capacity, dtype="int32")))
    flat = record.by_position(min(r.capacity, 500)).filled({"x": 0, "slot": r.capacity})
    one_row = ragged.Ragged(flat, jnp.stack([r.offsets[0], r.total]))
    return r.with_values(one_row.sort(by="slot").values["x"])


TABLE = {
    "with_fields": Operation(derived_field, lambda x: x * x * x.sum(0)),
    "numpy functions": Operation(numpy_functions, numpy_functions),
    "mean of two axes": Operation(mean_of_two_axes, row_mean_of_two_axes),
    "count and slice per row": Operation(
        lambda r: r[:, -(r.lengths // 2) - 1 : ragged.zip(x=r).count() - 1],
        lambda x: x[-(len(x) // 2) - 1 : len(x) - 1],
    ),
    "by_position and filled": Operation(transposed_and_back, np.copy),
}
