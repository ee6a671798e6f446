"""To and from Python sequences of rows."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Int32, PyTree

from .._core.arguments import (
    as_array,
    as_integers,
    as_numbers,
    as_size,
    field_name,
    is_array_data,
    on_host_if_possible,
)
from .._core.base import ArrayOrRecord, Ragged, is_ragged, is_record, offsets_of
from .._core.checks import Checks
from .._core.construct import assemble
from .._core.convert import convert
from .._core.fields import cut_at, fields_of, values_of
from .._core.host_data import count_time, is_time
from .._core.join import common_dtype
from .._core.offsets import check_fits, checked_offsets, host_offsets
from .._core.stack import unstack
from .._kernels import AnyArray, is_key, is_traced

_ADVICE = "Pass a dtype= that holds it. To wrap on purpose, call .astype on the result."


def _is_row(x: Any) -> bool:
    # Unlike in flat values, a list of arrays is a row whose elements have features.
    return isinstance(x, np.ndarray | list) or is_array_data(x)


def _as_row(row: Any, name: str) -> AnyArray:
    row = on_host_if_possible(as_numbers(row, name, times=True))
    if row.ndim == 0:
        raise ValueError(
            f"{name} is a scalar, but each row must be a list or an array.\n"
            "For flat values, use Ragged.from_lengths."
        )
    return row


def _lengths(rows: list[Any]) -> np.ndarray:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def _join_plain(rows: list[Any]) -> tuple[np.ndarray, np.ndarray] | None:
    """The common case, with no Python work for each row: NumPy arrays of numbers, and `[]`."""
    kinds = set(map(type, rows))
    if not kinds <= {np.ndarray, list}:
        return None
    try:
        lengths = _lengths(rows)
        if not lengths.all():  # Empty rows have no say in the dtype or the features.
            rows = list(filter(len, rows))
        if list in kinds and list in set(map(type, rows)):
            return None
        values = np.concatenate(rows)
    except (TypeError, ValueError):
        return None
    mixed = values.dtype.kind != rows[0].dtype.kind  # It may have rounded large integers.
    return (values, lengths) if values.dtype.kind in "biufc" and not mixed else None


def _join_any(rows: list[AnyArray], field: str, dtype: DTypeLike | None) -> AnyArray:
    # `[]` has no dtype or features of its own, so empty rows count only if all are empty.
    filled = [(i, row) for i, row in enumerate(rows) if len(row)]
    filled = filled or [max(enumerate(rows), key=lambda x: (x[1].ndim, x[1].dtype != float))]
    first, features = filled[0][0], filled[0][1].shape[1:]
    for i, row in filled:
        if row.shape[1:] != features:
            raise ValueError(
                f"All rows must have the same feature shape, but rows[{first}]{field} has "
                f"{features} and rows[{i}]{field} has {row.shape[1:]}.\n"
                "Only a row's first axis may vary: pad or flatten the others."
            )
    kinds = {row.dtype.kind if is_time(row) else "" for _, row in filled}
    if len(kinds) > 1:
        raise TypeError(
            f"rows{field} mixes dates, durations and plain numbers.\nGive every row the same type."
        )
    if all(isinstance(row, np.ndarray) for _, row in filled):
        dtypes = {row.dtype for _, row in filled}
        if np.dtype("uint64") in dtypes and all(x.kind in "biu" for x in dtypes):
            # NumPy would join these with signed integers as floats.
            filled = [
                (i, convert(x, "uint64", f"rows[{i}]{field}", "Give every row the same dtype."))
                for i, x in filled
            ]
        return np.concatenate([row for _, row in filled])
    names = [f"rows[{i}]{field}" for i, _ in filled]
    parts = [_cast(row, dtype, name) for (_, row), name in zip(filled, names, strict=True)]
    if len({x.dtype for x in parts}) > 1 and not is_key(common := common_dtype(parts, "from_rows")):
        parts = [convert(x, common, name, _ADVICE) for x, name in zip(parts, names, strict=True)]
    return jnp.concatenate(parts)


def _cast(x: AnyArray, dtype: DTypeLike | None, name: str) -> AnyArray:
    if dtype is None or is_key(x.dtype):
        return as_array(x, name, times=True)
    if is_time(x):
        x = count_time(np.asarray(x), name)
    if np.dtype(dtype) == bool:  # It asks for truth values, which every number has.
        return x.astype(bool)
    if x.dtype == np.dtype(dtype) == np.float64 and isinstance(x, np.ndarray):
        # If JAX narrows it, nobody asked for that rounding.
        return as_array(x, name)
    if jnp.issubdtype(x.dtype, jnp.floating) and jnp.issubdtype(dtype, jnp.integer):
        x = (jnp if is_traced(x) else np).trunc(x)  # It asks for whole numbers, as in np.array.
    return convert(x, jax.dtypes.canonicalize_dtype(dtype), name, _ADVICE)


def _join(
    rows: list[Any], field: str, dtype: DTypeLike | None
) -> tuple[AnyArray, Int32[AnyArray, " rows"]]:
    if plain := _join_plain(rows):
        values, lengths = plain
    else:
        rows = [_as_row(row, f"rows[{i}]{field}") for i, row in enumerate(rows)]
        values, lengths = _join_any(rows, field, dtype) if rows else np.zeros(0), _lengths(rows)
    return _cast(values, dtype, f"rows{field}"), as_integers(lengths, "lengths")


def _join_records(rows: list[Any], dtype: DTypeLike | None) -> tuple[PyTree[AnyArray], AnyArray]:
    fields, structure = jax.tree.flatten_with_path(rows[0], is_leaf=_is_row)
    if not fields:
        raise TypeError(f"rows[0] is {rows[0]!r}, which holds no array. Use [] for an empty row.")
    table = []
    for i, row in enumerate(rows):
        leaves, found = jax.tree.flatten(row, is_leaf=_is_row)
        if found != structure:
            raise ValueError(
                f"All rows must have the same fields, but rows[0] has {structure} and rows[{i}] "
                f"has {found}.\nGive an empty row each field too, as an empty list."
            )
        table.append(leaves)
    names = [field_name("", path) for path, _ in fields]
    joined = [_join([row[k] for row in table], name, dtype) for k, name in enumerate(names)]
    lengths = joined[0][1]
    for name, (_, other) in zip(names, joined, strict=True):
        Checks().fail_if(
            lengths != other,
            ValueError,
            "The fields of a record must have the same length, but rows[{index}]{a} has {m} "
            "elements and rows[{index}]{b} has {n}.\nPut them in separate Ragged.",
            a=names[0],
            m=lengths,
            b=name,
            n=other,
        )
    return jax.tree.unflatten(structure, [values for values, _ in joined]), lengths


def from_rows(
    cls: type[Ragged],
    rows: Iterable[Any],
    *,
    dtype: DTypeLike | None = None,
    capacity: int | None = None,
) -> Ragged:
    """Join rows: lists, arrays, or records of them. Host rows cost one copy and one transfer.

    A number that `dtype` would wrap raises. An integer `dtype` drops fractions, as in `np.array`.

    >>> Ragged.from_rows([[1.0, 2.0], [], [3.0]])
    Ragged([[1., 2.], [], [3.]], dtype=float32, capacity=3)
    """
    if is_ragged(rows) or isinstance(rows, dict | str | bytes) or not isinstance(rows, Iterable):
        raise TypeError(
            f"rows must be a list with one item a row, but it has type {type(rows).__name__}.\n"
            "For a record, pass one record a row, or join the fields with ragged.zip."
        )
    rows = list(rows)
    if not rows or _is_row(rows[0]):
        values, lengths = _join(rows, "", dtype)
    else:
        values, lengths = _join_records(rows, dtype)
    checks = Checks()
    offsets = checked_offsets(lengths, checks)
    if capacity is not None:
        capacity = as_size(capacity, "capacity")
        check_fits(offsets[-1], capacity, checks)
    return assemble(cls, values, offsets, capacity, checks)


def concrete_fields(r: Ragged, what: str) -> tuple[PyTree[Array], Int32[np.ndarray, " boundaries"]]:
    """The values, and the offsets on the host, for an operation that can trace neither."""
    offsets = host_offsets(r, what)
    if is_traced(*fields_of(r)):
        raise TypeError(f"{what} needs concrete values, but these are traced. Call it outside jit.")
    return values_of(r), offsets


def to_list(self: Ragged) -> list[Any]:
    """The rows as nested Python lists, with one record of lists a row for a record. Host only.

    >>> Ragged.from_lengths([1, 2, 3], [2, 0, 1]).to_list()
    [[1, 2], [], [3]]
    """
    if offsets_of(self, stack_ok=True).ndim > 1:
        return [to_list(member) for member in unstack(self)]
    values, bounds = concrete_fields(self, "to_list")
    offsets, (leaves, structure) = bounds.tolist(), jax.tree.flatten(values)
    fields = [np.asarray(x)[: offsets[-1]].tolist() for x in leaves]
    if not is_record(values):
        return [fields[0][a:b] for a, b in itertools.pairwise(offsets)]
    return [structure.unflatten([x[a:b] for x in fields]) for a, b in itertools.pairwise(offsets)]


def iterate(self: Ragged) -> Iterator[ArrayOrRecord]:
    """One array or record a row. Needs concrete offsets."""
    return cut_at(self, host_offsets(self, "Iterating over a Ragged").tolist())
