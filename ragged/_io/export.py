"""Lets `jax.export` serialise a function that takes or returns a `Ragged`."""

import contextlib

import jax

from .._core.base import Ragged, build


def register(cls: type[Ragged]) -> None:
    # A reloaded module finds the name taken, which must not stop it from loading.
    with contextlib.suppress(ValueError):
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name="ragged.Ragged",  # Saved files hold this name: never change it.
            serialize_auxdata=lambda _: b"",  # There is no static field.
            deserialize_auxdata=lambda _: None,
            from_children=lambda aux_data, children: build(cls, *children),
        )
