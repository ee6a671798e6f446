"""To and from Python sequences of rows."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Int32, PyTree

from .._core.arguments import as_integers, is_array_data
from .._core.base import ArrayOrRecord, Ragged, build, is_ragged, is_record, offsets_of
from .._core.checks import Checks
from .._core.construct import Capacity, assemble
from .._core.levels import check_depth, slots_of
from .._core.offsets import checked_offsets, host_offsets
from .._core.operation import operation
from .._core.stack import unstack
from .._core.to_host import cut_at, on_host, without_padding
from .._core.transfer import on_host_if_possible
from .innermost import as_row, join_rows
from .nesting import Place, is_list, items_of, lengths_of, refuse_too_deep

# In this file, `rows` are those of the level `place.axis`, which may be an inner one. `levels` is
# the user's argument, and always counts from the outermost level.


def _checked_levels(levels: Any) -> list[int]:
    counts = jax.tree.leaves(levels, is_leaf=lambda x: x is None or isinstance(x, list))
    if not counts or not all(type(n) is int or isinstance(n, np.integer) for n in counts):
        raise TypeError(
            f"levels must be an integer, or a record with one per field, but it is {levels!r}."
        )
    if min(counts) < 1:
        raise ValueError(f"levels counts the ragged axes, from 1, but it is {levels!r}.")
    check_depth(int(max(counts)), "The Ragged that levels asks for")
    return list(map(int, counts))


def _is_record(row: Any, levels: Any) -> bool:
    if type(row) is tuple and type(levels) is tuple:
        return True
    # Here a list of arrays is not a record: it is one row, whose elements have features.
    return not (isinstance(row, np.ndarray | list) or is_array_data(row))


def _flatten_record(record: Any) -> tuple[list[Any], Any]:
    """The fields of a record, and its structure. A record inside it is one field."""
    return jax.tree.flatten(record, is_leaf=lambda x: x is not record)


def _keys(record: Any, simple: bool = False) -> list[str]:
    fields = jax.tree.leaves_with_path(record, is_leaf=lambda x: x is not record)
    return [jax.tree_util.keystr(path, simple=simple) for path, _ in fields]


def _columns(rows: list[Any], place: Place) -> list[list[Any]]:
    """Turns a list of records into one list of rows per field."""
    first = rows[0]
    if set(map(type, rows)) == {dict} and all(map(first.keys().__eq__, map(dict.keys, rows))):
        return [list(map(operator.itemgetter(key), rows)) for key in sorted(first)]
    table, structure = [], _flatten_record(first)[1]
    for i, (fields, found) in enumerate(map(_flatten_record, rows)):
        if found != structure:
            raise ValueError(
                f"All rows must have the same fields, but {place.name(0)} has {structure} and "
                f"{place.name(i)} has {found}.\nGive an empty row each field too, as an empty list."
            )
        table.append(fields)
    return list(map(list, zip(*table, strict=True)))


def _levels_per_field(record: Any, levels: Any, place: Place) -> list[Any]:
    names = _keys(record, simple=True)
    if not is_record(levels):
        return [levels] * len(names)
    given = dict(zip(_keys(levels, simple=True), _flatten_record(levels)[0], strict=True))
    if given.keys() != set(names):
        raise ValueError(
            f"levels has the fields {list(given)}, but {place.name(0)} has {names}.\n"
            "Give each field its number of levels."
        )
    return [given[name] for name in names]


def _read_records(
    cls: type[Ragged], rows: list[Any], levels: Any, place: Place, dtype: DTypeLike | None
) -> tuple[PyTree, Any]:
    """`_read`, for rows that are records. If they have no fields, the lengths are None."""
    record = rows[0] if rows else levels
    columns = _columns(rows, place) if rows else [[] for _ in _keys(levels)]
    places = [place.field(key) for key in _keys(record)]
    each = zip(columns, _levels_per_field(record, levels, place), places, strict=True)
    fields = [_read(cls, *field, dtype) for field in each]
    values = _flatten_record(record)[1].unflatten(x for x, _ in fields)
    found = [(at, n) for at, (_, n) in zip(places, fields, strict=True) if n is not None]
    if not found:
        return values, None
    first, lengths = found[0]
    for other, theirs in found[1:]:
        if (differs := lengths != theirs).any():
            i = int(differs.argmax())
            raise ValueError(
                f"The fields of a record must have the same length, but {first.name(i)} has "
                f"{lengths[i]} elements and {other.name(i)} has {theirs[i]}.\n"
                "Put them in separate Ragged."
            )
    return values, lengths


def _as_outer_row(row: Any, i: int, place: Place) -> Any:
    """Row `i` as a sequence of inner rows."""
    if is_ragged(row):
        return _split_rows(without_padding(row, "from_rows"), lambda x: x, keep_type=True) or row
    if isinstance(row, jax.Array) and row.ndim:
        return on_host_if_possible(row)
    if isinstance(row, dict):
        raise ValueError(
            f"{place.name(i)} is a record, but {place.name(0)} is a list.\n"
            "Put every record at the same depth."
        )
    return row if is_list(row) else as_row(row, place.name(i), place)


def _to_offsets(values: PyTree, lengths: Any, place: Place) -> Int32[np.ndarray, " boundaries"]:
    if lengths is None:
        raise TypeError(
            f"{place.name(0)} is {values!r}, which holds no array. Use [] for an empty row."
        )
    return np.asarray(checked_offsets(as_integers(lengths, "lengths"), Checks()))


def _read(
    cls: type[Ragged], rows: list[Any], levels: Any, place: Place, dtype: DTypeLike | None
) -> tuple[PyTree, Any]:
    """The values on the host, which may hold inner rows, and the lengths."""
    if rows and isinstance(rows[0], dict | tuple):
        refuse_too_deep(rows[:1], place)
    if _is_record(rows[0], levels) if rows else is_record(levels):
        return _read_records(cls, rows, levels, place, dtype)
    if min(jax.tree.leaves(levels)) == place.axis:
        if is_record(levels):
            raise ValueError(
                f"levels has a record, {levels}, but {place.name(0)} is not one.\n"
                "Pass one integer in its place, or one record of lists per row."
            )
        return join_rows(rows, place, dtype)
    if set(map(type, rows)) != {list}:
        rows = [_as_outer_row(row, i, place) for i, row in enumerate(rows)]
    lengths = lengths_of(rows)
    inside = place.inside(_to_offsets(None, lengths, place))
    # If all rows are empty, read one made-up inner row for its type. The slice below drops it.
    items = items_of(rows) if lengths.any() else _empty_inner_row(rows)
    values, inner_lengths = _read(cls, items, levels, inside, dtype)
    offsets = _to_offsets(values, inner_lengths, inside)
    return build(cls, values, offsets[: lengths.sum() + 1]), lengths


def _empty_inner_row(rows: list[Any]) -> list[Any]:
    """A list of one empty inner row, typed like the first `Ragged` or array in `rows`, or `[]`."""
    for row in rows:
        if is_ragged(row):
            return list(cut_at(row, [0, 0]))
        if getattr(row, "ndim", 0) > 1 and row.dtype != object:
            return [row.reshape(0, *row.shape[2:])]
    return []


@operation
def from_rows(
    cls: type[Ragged],
    rows: Iterable[Any],
    *,
    dtype: DTypeLike | None = None,
    capacity: Capacity = None,
    levels: PyTree = 1,
) -> Ragged:
    """Make a `Ragged` from a list of rows.

    Rows of Python or NumPy data are joined on the host, and go to the device in one transfer.

    Args:
        rows: One item per row: a list, an array `[length, *features]`, or a record (such as a
            dict) of those, whose fields have one length. Arrays may be traced.
        dtype: The dtype of the elements, in every field. By default it follows from the data. An
            integer dtype drops fractions, as in `np.array`.
        capacity: The static number of slots. It defaults to the number of elements. For nested
            rows, a tuple gives one size per level, outermost first.
        levels: The number of ragged axes. With 2, each row is a list of rows, or a `Ragged`. Any
            axes below the ragged ones are features, and must have fixed sizes. For records, you
            may give each field its own number, as in `{"a": 1, "b": 2}`. A record stays at the
            level where `rows` has it.

    Returns:
        A `Ragged` of shape `(len(rows), None, *features)`, with one `None` per level. `[]` gives
        an empty row. If all rows are `[]` and `dtype` is not given, the dtype is float.

    Raises:
        ValueError: If the elements differ in shape or fields, or do not fit in `capacity`.
        OverflowError: If an integer does not fit in the dtype.
        TypeError: If the rows hold something other than numbers, such as strings or `None`.

    Example:
        >>> Ragged.from_rows([[1.0, 2.0], [], [3.0]])
        Ragged([[1., 2.], [], [3.]], dtype=float32, capacity=3)
        >>> Ragged.from_rows([[[1, 2], []], [[3]]], levels=2).shape
        (2, None, None)
        >>> texts = [{"speaker": [9, 7], "words": [[1, 2], []]}]
        >>> Ragged.from_rows(texts, levels={"speaker": 1, "words": 2})["words"].to_list()
        [[[1, 2], []]]
    """
    if is_ragged(rows) or isinstance(rows, dict | str | bytes) or not isinstance(rows, Iterable):
        raise TypeError(
            f"rows must be a list with one item per row, but it has type {type(rows).__name__}.\n"
            "For a record, pass one record per row, or join the fields with ragged.zip."
        )
    rows, place, deepest = list(rows), Place(), max(_checked_levels(levels))
    if deepest > 2:  # A list that holds itself could grow exponentially as the levels are read.
        refuse_too_deep(rows, place)
    values, lengths = _read(cls, rows, levels, place, dtype)
    return assemble(cls, values, _to_offsets(values, lengths, place), capacity, Checks())


def _split_rows(r: Ragged, convert: Callable[[Any], Any], keep_type: bool = False) -> list[Any]:
    """The rows of a host `Ragged` as nested lists. Each array first goes through `convert`.

    With `keep_type`, a level with no rows at all stays a `Ragged`, so that its dtype is not lost.
    """
    parts, structure = jax.tree.flatten(values := slots_of(r), is_leaf=is_ragged)
    bounds = r.offsets.tolist()

    def rows_of(part: Any) -> list[Any]:
        slots = _split_rows(part, convert, keep_type) if is_ragged(part) else convert(part)
        rows = [slots[a:b] for a, b in itertools.pairwise(bounds)]
        if keep_type and is_ragged(part) and not slots:
            return [part] * len(rows)
        return rows

    if len(parts) == 1 and parts[0] is values:
        return rows_of(values)
    return list(map(structure.unflatten, zip(*map(rows_of, parts), strict=True)))


def to_list(self: Ragged) -> list[Any]:
    """Convert the rows to nested Python lists, without the padding.

    Returns:
        A list with one list of Python numbers per row. An empty row gives `[]`. A record gives one
        record of lists per row, at the level that holds the record. A stack gives one list of rows
        per member.

    Raises:
        TypeError: If the data is traced. Call it outside `jit`.

    Example:
        >>> Ragged.from_lengths([1, 2, 3], [2, 0, 1]).to_list()
        [[1, 2], [], [3]]
        >>> Ragged.from_lengths({"a": [1, 2]}, [2, 0]).to_list()
        [{'a': [1, 2]}, {'a': []}]
    """
    if offsets_of(self, stack_ok=True, nested_ok=True).ndim > 1:
        return [to_list(member) for member in unstack(self)]
    return _split_rows(on_host(self, "to_list"), lambda x: np.asarray(x).tolist())


def iterate(self: Ragged) -> Iterator[ArrayOrRecord]:
    """Iterate over the rows, each as an array `[length, *features]`. The offsets must be concrete.

    A record gives one record of arrays per row, and nested rows give one `Ragged` per row.
    """
    return cut_at(self, host_offsets(self, "Iterating over a Ragged").tolist())
