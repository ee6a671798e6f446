"""The contenders for an operation on a `Ragged`, each with its input in its own best form."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ragged
from ragged import Ragged

from . import recipes
from .timing import Call, Converted, compiled


def on_backend(backend: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        with ragged.options(backend=backend):
            out = function(*arguments)
        return out.values if isinstance(out, Ragged) else out

    return run


def ours(operation: Callable[[Ragged], Any], r: Ragged, backend: Any = None) -> Call:
    return compiled(on_backend(backend, operation), r)


def by_ids(recipe: Callable[..., Any], r: Ragged, *extra: Any) -> dict[str, Call]:
    rows = len(r)
    call = compiled(
        lambda x, ids, *extra: recipe(x, ids, rows, *extra), r.values, r.row_ids, *extra
    )
    return {"segment ops": call}


def fits_padded(r: Ragged) -> bool:
    """Whether the rows take under 400 MB when each is padded to the longest."""
    slot = sum(x.nbytes // len(x) for x in jax.tree.leaves(r.values))
    return len(r) * int(r.lengths.max()) * slot < 400e6


def by_padding(name: str, r: Ragged, wrap: Callable[..., Any] = lambda f: f) -> dict[str, Call]:
    """The padded recipe of this name, if the padded array fits in memory."""
    if not fits_padded(r):
        return {}
    fill, recipe = recipes.PADDED[name]
    padded, mask = r.to_padded(fill=fill)

    def unpad(x: Any) -> Any:
        return np.asarray(x)[np.asarray(mask)] if x.shape == padded.shape else x

    call = compiled(wrap(recipe), padded, r.lengths)
    return {"padded": Converted(call, functools.partial(jax.tree.map, unpad))}


def by_flags(r: Ragged) -> dict[str, Call]:
    starts = r.positions == 0
    return {
        "lax.scan": compiled(recipes.flagged_scan, r.values, starts),
        "associative_scan": compiled(recipes.associative_scan, r.values, starts),
    }


def with_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """The value, and the gradient of its weighted sum for the first argument or its values."""

    def run(first: Any, *rest: Any) -> Any:
        x, wrap = (first.values, first.with_values) if isinstance(first, Ragged) else (first, None)
        out, pull = jax.vjp(lambda x: function(wrap(x) if wrap else x, *rest), x)
        return out, pull(jnp.linspace(1, 2, len(out), dtype=out.dtype))

    return run


def optional(name: str) -> Any:
    """The library, if it is installed."""
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def by_numba(name: str, *arguments: Any) -> dict[str, Call]:
    """A loop from loops.py on the leaves of `arguments`, if Numba is installed."""
    if not optional("numba"):
        return {}
    loop = getattr(importlib.import_module(f"{__package__}.loops"), name)
    leaves = [np.array(x) if np.ndim(x) else x for x in jax.tree.leaves(arguments)]
    return {"Numba": functools.partial(loop, *leaves)}


def library_sums(r: Ragged) -> dict[str, Call]:
    x, offsets = np.array(r.values), np.asarray(r.offsets).astype(np.int64)
    filled = np.flatnonzero(np.diff(offsets))
    starts = offsets[filled]

    def reduceat() -> np.ndarray:
        if len(filled) == len(r):
            return np.add.reduceat(x, starts)
        out = np.zeros(len(r), x.dtype)  # reduceat alone is wrong on an empty row.
        out[filled] = np.add.reduceat(x, starts)
        return out

    calls: dict[str, Call] = {"np.add.reduceat": reduceat}
    if ak := optional("awkward"):
        lists = ak.unflatten(x, np.diff(offsets))
        calls["Awkward"] = lambda: ak.sum(lists, axis=1).to_numpy()
    if (pl := optional("polars")) and (pa := optional("pyarrow")):
        series = pl.Series(pa.LargeListArray.from_arrays(offsets, x))
        calls["Polars"] = lambda: series.list.sum().to_numpy()
    if torch := optional("torch"):
        data, bounds = (torch.from_numpy(a).to(torch_device(torch)) for a in (x, offsets))
        calls["torch.segment_reduce"] = finished(
            torch, lambda: torch.segment_reduce(data, "sum", offsets=bounds, unsafe=True)
        )
    return calls


def embedding_bag(r: Ragged) -> dict[str, Call]:
    if not (torch := optional("torch")):
        return {}
    arrays = np.arange(r.capacity), np.array(r.values), np.asarray(r.offsets[:-1], np.int64)
    slots, table, starts = (torch.from_numpy(a).to(torch_device(torch)) for a in arrays)
    bag = torch.nn.functional.embedding_bag
    return {"torch embedding_bag": finished(torch, lambda: bag(slots, table, starts, mode="sum"))}


def torch_device(torch: Any) -> str:
    return "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


def finished(torch: Any, call: Call) -> Call:
    """Waits for a GPU, and hands its result to JAX without a copy."""
    if torch_device(torch) == "cpu":
        return call
    return lambda: (out := call(), torch.cuda.synchronize(), jnp.from_dlpack(out))[-1]
