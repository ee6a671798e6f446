"""The errors that docs/sharp-edges.md quotes are those that a user gets."""

import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ragged
from ragged import Ragged

from ..harness import ROOT

PAGE = ROOT / "docs/sharp-edges.md"
pytestmark = pytest.mark.usefixtures("unchecked_types")


def first(row, mask):
    return row[0]


def export_symbolic(r):
    values = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), r.dtype)
    jax.export.export(jax.jit(Ragged.sum))(eqx.tree_at(lambda r: r.values, r, values))


def nest(r):
    for _ in range(32):
        r = Ragged.from_lengths(r, [len(r)])


CALLS = {
    "to_padded cannot": jax.jit(lambda r: r.to_padded()),
    "combinations cannot": jax.jit(lambda r: r.combinations(2)),
    "map_rows cannot": jax.jit(lambda r: r.map_rows(first)),
    "to_list needs": jax.jit(lambda r: r.to_list()),
    "The rows hold": lambda r: r.with_capacity(2),
    "max_length is": lambda r: r.map_rows(first, max_length=1),
    "largest width": lambda r: r.map_rows(first, plan=ragged.BucketPlan([1], [3])),
    "has places": lambda r: r.map_rows(first, plan=ragged.BucketPlan([2], [2])),
    "inconsistent sizes": jax.vmap(Ragged.sum),
    "lost an axis": lambda r: jax.vmap(Ragged.sum)(r.with_capacity(4)),
    "exp requires": jnp.exp,
    "grad requires": jax.grad(lambda r: r.sum(axis=None)),
    "not int32": lambda r: jax.tree.map(lambda x: x.astype(np.float32), r).sum(),
    "offsets=None": lambda r: eqx.filter_grad(lambda r: r.sum(axis=None))(r).sum(),
    "does not fit": lambda r: Ragged.from_lengths(np.array([1_700_000_000_000]), [1]),
    "whole numbers": lambda r: Ragged.from_lengths(np.array([1_700_000_001.0]), [1]),
    "cannot serialise": jax.export.export(jax.jit(lambda r: r.with_capacity(2))),
    "must be static": export_symbolic,
    "int32 offsets need": lambda r: r.with_capacity(2**31),
    "32 ragged axes": nest,
    "no missing values": lambda r: Ragged.from_rows([[1.0, None]]),
}


@pytest.mark.parametrize("words", CALLS)
def test_the_manual_quotes_real_errors(words):
    page = PAGE.read_text()
    quotes = "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL)).splitlines()
    quotes += re.findall(r"^\| `([^`]*)`", page, re.MULTILINE)
    (quote,) = (x for x in quotes if words in x)
    with jax.enable_x64(False), pytest.raises(Exception) as info:
        CALLS[words](Ragged.from_rows([[1.0, 3.0], [], [5.0]]))
    assert quote in f"{info.type.__name__}: {info.value}"
