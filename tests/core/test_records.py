"""Naming, choosing, adding and splitting the fields of each kind of record."""

import collections
import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ragged
from ragged import Ragged

from ..harness import padded_with_nan, raises_at_run_time

PT, ETA = [[1, 2], [], [3]], [[4, 5], [], [6]]


class Named(NamedTuple):
    pt: Any
    eta: Any
    mass: Any = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data:
    pt: Any
    eta: Any


class Module(eqx.Module):
    pt: Any
    eta: Any
    unit: str = eqx.field(static=True, default="GeV")


KINDS = [dict, collections.OrderedDict, Named, Data, Module]


def muons(kind=dict):
    pt, eta = map(padded_with_nan, (PT, ETA))
    return pt.with_values(kind(pt=pt.values, eta=eta.values))


def lists(r):
    return {name: r[name].to_list() for name in r.fields}


@pytest.fixture(params=[lambda f: f, jax.jit], ids=["eager", "jit"])
def run(request):
    return lambda f, *args: request.param(f)(*args)


@pytest.mark.parametrize("kind", KINDS)
def test_fields_are_named_in_the_order_of_the_leaves(kind):
    r = muons(kind)
    assert r.fields == (["eta", "pt"] if kind is dict else ["pt", "eta"])
    assert ragged.stack([r, r]).fields == r.fields
    assert r["pt"].fields == []


def test_the_order_of_a_dict_is_the_same_inside_jit():
    r = ragged.zip(pt=muons()["pt"], eta=muons()["eta"])
    assert r.fields == jax.jit(lambda r: r)(r).fields == ["eta", "pt"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_list_of_names_chooses_fields(kind, run):
    r = muons(kind)
    assert lists(run(lambda r: r[["eta"]], r)) == dict(eta=ETA)
    assert lists(r[r.fields]) == dict(pt=PT, eta=ETA)
    assert len(r[[]]) == 0  # An empty list still chooses no rows.


@pytest.mark.parametrize("kind", KINDS)
def test_replacing_a_field_keeps_the_container(kind, run):
    r = muons(kind)
    out = run(lambda r: r.with_fields(pt=r["eta"]), r)
    assert jax.tree.structure(out) == jax.tree.structure(r)
    assert lists(out) == dict(pt=ETA, eta=ETA)
    # Both fields are now one array, and only the named one may change.
    assert lists(out.with_fields(eta=r["pt"])) == dict(pt=ETA, eta=PT)
    assert lists(r) == lists(r.with_fields()) == dict(pt=PT, eta=ETA)


@pytest.mark.parametrize("kind", KINDS)
def test_adding_a_field_gives_a_dict(kind, run):
    r = muons(kind)
    out = run(lambda r: r.with_fields(self=r["pt"], eta=r["pt"]), r)
    assert type(out.values) is (kind if issubclass(kind, dict) else dict)
    assert lists(out) == dict(pt=PT, eta=PT, self=PT)
    assert lists(r) == dict(pt=PT, eta=ETA)


def test_a_field_that_was_none_can_be_set():
    out = muons(Named).with_fields(mass=muons()["pt"])
    assert type(out.values) is Named and lists(out) == dict(pt=PT, eta=ETA, mass=PT)


@pytest.mark.parametrize("kind", KINDS)
def test_split_fields_keeps_the_container(kind, run):
    parts = run(Ragged.split_fields, muons(kind))
    assert type(parts) is kind
    pt, eta = (parts[k] if isinstance(parts, dict) else getattr(parts, k) for k in ("pt", "eta"))
    assert (pt.to_list(), eta.to_list()) == (PT, ETA)
    assert getattr(parts, "mass", None) is None and getattr(parts, "unit", "GeV") == "GeV"


def test_the_fields_of_a_tuple_are_numbered():
    r = muons(lambda pt, eta: (pt, eta))
    assert lists(r) == {"0": PT, "1": ETA}
    pt, eta = r.with_fields(**{"0": r["1"]}).split_fields()
    assert pt.to_list() == eta.to_list() == ETA
    assert lists(r.with_fields(pt=r["0"])) == {"0": PT, "1": ETA, "pt": PT}


def test_a_nested_record_is_one_field():
    inner = muons(Named)
    r = muons()[["pt"]].with_fields(a=inner, b={"x": inner["eta"], "y": 7})
    assert r.fields == ["a", "b", "pt"]
    parts = r.split_fields()
    assert type(parts["a"].values) is Named and lists(parts["a"]) == dict(pt=PT, eta=ETA)
    assert lists(parts["b"]) == dict(x=ETA, y=[[7, 7], [], [7]])
    assert r.with_fields(a=r["pt"])["a"].to_list() == PT
    assert lists(r[["a"]]["a"]) == lists(inner)


def test_a_field_may_be_a_scalar_or_one_value_per_row(backend, run):
    vectors = np.arange(6, dtype="int32").reshape(3, 1, 2)

    def add(r):
        return r.with_fields(flag=True, top=r["pt"].max(keepdims=True), v=vectors, w=vectors[:1])

    out = run(add, muons())
    assert out["flag"].dtype == bool and out["flag"].to_list() == [[1, 1], [], [1]]
    assert out["top"].to_list() == [[2, 2], [], [3]]
    assert out["v"].to_list() == [[[0, 1]] * 2, [], [[4, 5]]]
    assert out["w"].to_list() == [[[0, 1]] * 2, [], [[0, 1]]]


def test_the_gradient_of_a_repeated_field_counts_only_elements():
    def total(shared, per_row):
        r = muons().with_fields(a=shared, b=per_row)
        return (r["a"] * r["pt"] + r["b"]).sum(axis=None)

    shared, per_row = jax.grad(total, (0, 1))(np.float32(1), jnp.ones((3, 1), "float32"))
    assert (shared, per_row.tolist()) == (6, [[2], [0], [1]])


def test_a_new_field_takes_the_capacity_of_the_record():
    r = muons()
    for capacity in (3, 9):
        out = r.with_fields(e=Ragged.from_rows(ETA, capacity=capacity))
        assert out["e"].capacity == r.capacity and out["e"].to_list() == ETA


def test_a_field_with_other_rows_is_refused():
    other = Ragged.from_rows([[1], [2], [3]])
    with pytest.raises(ValueError, match="row 0 has length 2 in one and 1"):
        muons().with_fields(e=other)
    raises_at_run_time("same offsets", lambda r, e: r.with_fields(e=e)["pt"], muons(), other)
