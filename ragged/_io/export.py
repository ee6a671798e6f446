"""Lets JAX serialise a function that takes or returns one of the public types."""

import contextlib
import copyreg
import json
from collections.abc import Callable
from typing import Any

import jax

from .._buckets.plan import BucketPlan
from .._buckets.view import Bucket, Bucketed
from .._core.base import Ragged, build


def _register(
    cls: type, name: str, describe: Callable[[Any], Any], rebuild: Callable[..., Any]
) -> None:
    """`describe` gives a node's static data for JSON. `rebuild` takes that and the children."""

    def serialise(static: Any) -> bytes:
        found = describe(static)
        return b"" if found is None else json.dumps(found).encode()

    # A reloaded module finds the name taken, which must not stop it from loading.
    with contextlib.suppress(ValueError):
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name=name,
            serialize_auxdata=serialise,
            deserialize_auxdata=lambda data: json.loads(data) if data else None,
            from_children=rebuild,
        )


def _let_structure_be_pickled(cls: type[Ragged]) -> None:
    """Lets the pytree structure of a `Ragged` survive `pickle`, which `serialize_executable` uses.

    Equinox keeps a sentinel object in that structure, and would not recognise an unpickled copy.
    The sentinel is a pytree with no leaves, so it is pickled as a call to `unflatten`, which
    returns the original.
    """
    node: Any = jax.tree.structure(build(cls, 0, 0)).node_data()
    for item in node[1] if isinstance(node[1], tuple) else ():
        if type(item).__module__.startswith("equinox.") and not jax.tree.leaves(item):
            copyreg.pickle(type(item), lambda x: (jax.tree.unflatten, (jax.tree.structure(x), ())))


def register(cls: type[Ragged]) -> None:
    def capacity_of(static: Any) -> int:
        # The form of the static data is Equinox's own, so only a rebuilt node can be read.
        leaf = jax.tree.structure(0)
        node = leaf.from_node_data_and_children(
            jax.tree_util.default_registry, (Bucketed, static), [leaf, leaf]
        )
        view = node.unflatten([0, 0])
        if view._type is not cls:
            raise TypeError(f"The buckets of a {view._type.__name__} cannot be serialised.")
        return view._capacity

    def bucketed(capacity: int, children: Any) -> Bucketed:
        view, (buckets, offsets) = object.__new__(Bucketed), children
        vars(view).update(buckets=buckets, _offsets=offsets, _capacity=capacity, _type=cls)
        return view

    _let_structure_be_pickled(cls)
    # Saved files hold these names: never change them.
    _register(cls, "ragged.Ragged", lambda _: None, lambda _, fields: build(cls, *fields))
    _register(Bucket, "ragged.Bucket", lambda _: None, lambda _, fields: Bucket._make(fields))
    _register(Bucketed, "ragged.Bucketed", capacity_of, bucketed)
    _register(
        BucketPlan,
        "ragged.BucketPlan",
        lambda plan: [plan.widths, plan.counts],
        lambda sizes, _: BucketPlan(*sizes),
    )
