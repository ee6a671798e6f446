"""Sorting inside rows, and gather_sum, on float32."""

import functools
import importlib.util
from collections.abc import Iterator
from typing import Any

import awkward as ak
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int

import ragged
from ragged import Ragged

from ..data import SHAPES, draw_lengths
from ..peers import by_padding
from ..timing import Call, Race, Result, compiled

ENTRIES, FEATURES = 100_000, 64


def _lexsort(x: Float[Array, " size"], ids: Int[Array, " size"]) -> Float[Array, " size"]:
    return x[jnp.lexsort((x, ids))]


def _same_elements(ours: Any, theirs: Any) -> None:
    flat = ak.to_numpy(ak.flatten(theirs)) if isinstance(theirs, ak.Array) else theirs
    np.testing.assert_array_equal(ours.values, flat)


def _sorting(race: Race, shape: str) -> Iterator[Result]:
    size = race.size(500_000)
    lengths = draw_lengths(shape, size)
    values = np.random.default_rng(1).normal(size=size).astype(np.float32)
    r, rows = Ragged.from_lengths(values, lengths), ak.unflatten(values, lengths)
    data, ours = f"{shape}, {size:,}", compiled(Ragged.sort, r)
    yield race("sort", data, ours, {"Awkward": lambda: ak.sort(rows)}, 2, _same_elements)
    peers = {"jnp.lexsort": compiled(_lexsort, r.values, r.row_ids)} | by_padding("sort", r)
    yield race("sort", data, ours, peers, 5, _same_elements)
    peers = {"Awkward": lambda: ak.argsort(rows)}
    yield race("argsort", data, compiled(Ragged.argsort, r), peers, agree=_same_elements)


def _lookups(shape: str, size: int, entries: int) -> tuple[Ragged, Ragged]:
    rng = np.random.default_rng(2)
    indices = Ragged.from_lengths(rng.integers(0, entries, size), draw_lengths(shape, size))
    return indices, indices.with_values(rng.uniform(0.5, 1.5, size).astype(np.float32))


def _scipy_product(table: np.ndarray, indices: Ragged, weights: Ragged) -> Call:
    arrays = tuple(map(np.array, (weights.values, indices.values, indices.offsets)))
    matrix = scipy.sparse.csr_array(arrays, shape=(len(indices), len(table)))
    return lambda: matrix @ table


def _torch_bags(table: Array, indices: Ragged, weights: Ragged) -> tuple[Call, Call]:
    """The product, and the gradients of its squared norm for the table and the weights."""
    import torch

    # It reads the very same buffers, so alignment and page size favour neither side.
    arrays = table, weights.values, indices.values, indices.offsets
    entries, factors, slots, offsets = (torch.from_dlpack(x) for x in arrays)

    def bags(entries: Any, factors: Any) -> Any:
        return torch.nn.functional.embedding_bag(
            slots,
            entries,
            offsets,
            mode="sum",
            per_sample_weights=factors,
            include_last_offset=True,
        )

    def gradients() -> list[np.ndarray]:
        inputs = [x.detach().requires_grad_() for x in (entries, factors)]
        return [x.numpy() for x in torch.autograd.grad(bags(*inputs).square().sum(), inputs)]

    return lambda: bags(entries, factors).numpy(), gradients


@functools.partial(jax.grad, argnums=(0, 1))
def _gradients(table: Array, weights: Array, indices: Ragged) -> Array:
    return jnp.square(ragged.gather_sum(table, indices, indices.with_values(weights))).sum()


def _gathering(race: Race, shape: str) -> Iterator[Result]:
    entries, rng = race.size(ENTRIES), np.random.default_rng(3)
    for size, features in [(race.size(4_000_000), ()), (race.size(500_000), (FEATURES,))]:
        table = jnp.asarray(rng.uniform(0.5, 1.5, (entries, *features)), jnp.float32)
        indices, weights = _lookups(shape, size, entries)
        name = f"gather_sum, {FEATURES} features" if features else "gather_sum"
        data = f"{shape}, {size:,}"
        ours = compiled(ragged.gather_sum, table, indices, weights)
        peers, gradients = {}, None
        if features and importlib.util.find_spec("torch"):
            peers["embedding_bag"], gradients = _torch_bags(table, indices, weights)
        peers["SciPy CSR"] = _scipy_product(np.array(table), indices, weights)
        yield race(name, data, ours, peers, 1)
        if gradients and shape == "hist":
            ours = compiled(_gradients, table, weights.values, indices)
            yield race(f"gradient of {name}", data, ours, {"embedding_bag": gradients})


def run(race: Race) -> Iterator[Result]:
    for lines in (_sorting, _gathering):
        for shape in SHAPES:
            yield from lines(race, shape)
