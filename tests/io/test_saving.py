"""A Ragged survives the usual ways to save it, and files from version 0.1 still open.

Never regenerate a file in fixtures/. Each rows.* holds `saved()`, and functions.pickle holds each
public function by its name. The other pickles hold the buckets of `saved()` under `PLAN`, and
cumsum.jaxexport holds `Ragged.cumsum` for its type. Each nested.* holds `saved_nested()`, apart
from nested.jaxexport, which holds `running_hits` for its type. For a new format, add a new file.
"""

import operator
import pickle
import warnings
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pyarrow.parquet as pq
import pytest

import ragged
from ragged import Bucket, Bucketed, BucketPlan, Ragged

# Orbax lags behind JAX's deprecations.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import orbax.checkpoint as ocp
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:orbax")

FIXTURES = Path(__file__).parents[1] / "fixtures"
PLAN = BucketPlan([2, 4], [2, 2])


class Model(eqx.Module):
    table: Ragged
    bias: jax.Array


def saved():
    x = np.arange(10, dtype="f4").reshape(5, 2)
    return Ragged.from_lengths({"id": np.arange(5, dtype="i4"), "x": x}, [2, 0, 3], capacity=6)


def saved_nested():
    """Three levels, with a record at the second, and padding in each."""
    hits = Ragged.from_lengths(np.arange(6, dtype="i4"), [1, 0, 3, 2])
    inner = Ragged.from_lengths({"hits": hits, "pt": np.float32([4, 3, 2, 1])}, [1, 3, 0])
    return Ragged.from_lengths(inner, [1, 0, 2], capacity=(4, 5, 8))


def running_hits(r):
    return r["hits"].cumsum(axis=3)


def blank(tree):
    return jax.tree.map(jnp.zeros_like, tree)


def by_pickle(tree, path):
    data = pickle.dumps(tree)
    assert b"ragged._" not in data
    return pickle.loads(data)


def by_equinox(tree, path):
    eqx.tree_serialise_leaves(path, tree)
    return eqx.tree_deserialise_leaves(path, blank(tree))


def by_orbax(tree, path):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, tree)
        checkpointer.wait_until_finished()
        return checkpointer.restore(path, blank(tree))


@pytest.mark.parametrize("through", [by_pickle, by_equinox, by_orbax])
def test_alone_and_inside_a_model(through, tmp_path):
    for i, tree in enumerate([saved()["x"], Model(saved(), jnp.ones(2)), saved_nested()]):
        assert eqx.tree_equal(through(tree, tmp_path / str(i)), tree)


def test_new_pickles_name_public_paths():
    view = saved().bucketed(PLAN)
    assert by_pickle(PLAN, None) == PLAN
    for tree in (view, view.buckets[0]):
        assert eqx.tree_equal(by_pickle(tree, None), tree)


def test_an_exported_function_takes_and_returns_one():
    def centre(r):
        return {"centred": r["x"] - r["x"].mean(fill=0, keepdims=True)}

    data = jax.export.export(jax.jit(centre))(saved()).serialize()
    other = Ragged.from_lengths(saved().values, [0, 1, 2], capacity=6)
    out = jax.export.deserialize(data).call(other)["centred"]
    assert out.to_list() == [[], [[0, 0]], [[-1, -1], [1, 1]]]


@pytest.mark.parametrize(
    "f",
    [
        lambda r: r @ jnp.ones((r.shape[2], 2), "f4"),
        lambda r: r @ ragged.outer_sum(r, r),
        lambda r: r.map(jnp.multiply, r.sum()),
        lambda r: r.map_rows(lambda row, mask: row[0]),
        lambda r: r.log_softmax().sum(where=r > 2),
        lambda r: ragged.concat([1.0, r], axis=1),
        lambda r: ragged.attention(r / 40, r / 40, r),
    ],
)
def test_an_exported_function_may_have_a_symbolic_feature_axis(unchecked_types, f):
    def run(x):
        return jax.tree.leaves(f(Ragged.from_lengths(x, [3, 7])))[0]

    x, spec = jnp.arange(40, dtype="f4").reshape(10, 4), jax.export.symbolic_shape("10, d")
    exported = jax.export.export(jax.jit(run))(jax.ShapeDtypeStruct(spec, "f4"))
    np.testing.assert_allclose(exported.call(x), run(x), rtol=1e-5)


READERS = {
    "pickle": lambda path, like: pickle.loads(path.read_bytes()),
    "eqx": eqx.tree_deserialise_leaves,
    "orbax": lambda path, like: ocp.StandardCheckpointer().restore(path, like),
}


@pytest.mark.parametrize("suffix", [*READERS, "parquet"])
@pytest.mark.parametrize(
    "name, make, capacity", [("rows", saved, 6), ("nested", saved_nested, (4, 5, 8))]
)
def test_old_files_open(name, make, capacity, suffix):
    path = FIXTURES / f"{name}.{suffix}"
    if suffix == "parquet":
        found = Ragged.from_arrow(pq.read_table(path)["rows"], capacity=capacity)
    else:
        found = READERS[suffix](path, blank(make()))
    assert eqx.tree_equal(found, make())


def test_old_plans_and_buckets_open():
    plan, view, bucket = (
        pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())
        for name in ("plan", "bucketed", "bucket")
    )
    assert (type(plan), type(view), type(bucket)) == (BucketPlan, Bucketed, Bucket)
    assert plan == PLAN and hash(plan) == hash(PLAN)
    assert eqx.tree_equal(view, saved().bucketed(plan))
    assert eqx.tree_equal(jax.jit(Bucketed.to_ragged)(view), saved())
    assert eqx.tree_equal(bucket, view.buckets[1])
    assert bucket.values["id"].tolist() == [[2, 3, 4, 4], [0, 1, 1, 1]]


@pytest.mark.parametrize("file", ["functions", "operators"])
def test_old_pickles_of_functions_open(file):
    """A model may hold one, as `eqx.nn.Lambda(Ragged.mean)` does."""
    functions = pickle.loads((FIXTURES / f"{file}.pickle").read_bytes())
    assert len(functions) > {"functions": 60, "operators": 15}[file]
    for name, function in functions.items():
        assert function is operator.attrgetter(name)(ragged), name


def test_an_old_exported_function_runs():
    exported = jax.export.deserialize(bytearray((FIXTURES / "cumsum.jaxexport").read_bytes()))
    r = jax.device_put(saved(), jax.devices("cpu")[0])
    assert exported.call(r)["id"].to_list() == [[0, 1], [], [2, 5, 9]]


@pytest.mark.parametrize("old", [True, False])
def test_an_exported_function_takes_and_returns_nested_rows(old):
    r = jax.device_put(saved_nested(), jax.devices("cpu")[0])
    if old:
        data = bytearray((FIXTURES / "nested.jaxexport").read_bytes())
    else:
        data = jax.export.export(jax.jit(running_hits), platforms=["cpu"])(r).serialize()
    assert jax.export.deserialize(data).call(r).to_list() == [
        [[[0]]],
        [],
        [[[], [1, 3, 6], [4, 9]], []],
    ]
