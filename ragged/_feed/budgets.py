"""The limits that end a batch: a capacity for each level of each `Ragged`, and perhaps a plan."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from .._buckets.plan import BucketPlan, buckets_of, places_from, require_plan
from .._core.arguments import as_size
from .._core.checks import Checks
from .._core.levels import as_sizes
from .._kernels import ceil_div
from . import packing
from .form import Form
from .packing import HostRows


class Budget(NamedTuple):
    """What one batch can hold of one `Ragged`. The plan is for its outermost rows."""

    capacity: tuple[int, ...]
    plan: BucketPlan | None

    def capacities(self, form: Form) -> list[int]:
        """One for each entry of `form.axes()`."""
        return [self.capacity[axis - 1] for axis in form.axes()]

    def rows_that_fit(self, form: Form, loads: list[np.ndarray]) -> int:
        """How many of these rows, from the first on, fit in one batch."""
        pairs = zip(loads, self.capacities(form), strict=True)
        count = min(int(np.searchsorted(np.cumsum(x), most, side="right")) for x, most in pairs)
        if self.plan is None:
            return count
        # The rows that are longer than each width must not outnumber the places in wider buckets.
        longer = np.cumsum(loads[0][:count, None] > np.array(self.plan.widths), axis=0)
        return int(np.all(longer <= places_from(self.plan)[1:], axis=1).sum())

    def _suggested_capacity(self, axes: list[int], loads: list[np.ndarray]) -> tuple[int, ...]:
        """Capacities that hold the largest row, for an error to recommend.

        A level that the user gave no size gets one that fills about as fast as the outermost.
        """
        sizes = [*self.capacity, *[0] * (max(axes) - len(self.capacity))]
        for axis, x in zip(axes, loads, strict=True):
            share = ceil_div(sizes[0] * int(x.sum()), max(1, int(loads[0].sum())))
            share = share if axis > len(self.capacity) else 0
            sizes[axis - 1] = max(sizes[axis - 1], int(x.max(initial=0)), share)
        return tuple(sizes)

    def check(self, form: Form, rows: HostRows, ids: Int[np.ndarray, " rows"], where: str) -> None:
        """Raises if some row would not fit even alone. `where` names the column, as " for 'x'"."""
        axes, loads = form.axes(), packing.loads(rows)
        if max(axes) > len(self.capacity):
            raise ValueError(
                f"The rows{where} have {max(axes)} ragged axes, and a batch needs a capacity for "
                f"each, but got only {len(self.capacity)}.\nPass a tuple, outermost first, such as "
                f"capacity={self._suggested_capacity(axes, loads)}."
            )

        def limit(lengths: np.ndarray, most: int, message: str, **more: Any) -> None:
            if (longest := lengths.max(initial=0)) > most:
                numbers = dict(row=ids, length=lengths, longest=longest, most=most, where=where)
                Checks().fail_if(lengths > most, ValueError, message, **numbers, **more)

        if len(self.capacity) == 1:
            fix = "Raise it to {longest} or more" if where else "Pass capacity={longest} or more"
            limit(
                loads[0],
                self.capacity[0],
                "The capacity{where} is {most}, but row {row} has {length} elements, and a batch "
                f"holds whole rows.\n{fix}, or shorten the row.",
            )
        else:
            enough = str(self._suggested_capacity(axes, loads))
            for axis, lengths in zip(axes, loads, strict=True):
                limit(
                    lengths,
                    self.capacity[axis - 1],
                    "The capacity{where} is {most} on axis {axis}, but row {row} has {length} "
                    "elements there, and a batch holds whole rows.\nPass capacity={enough} or "
                    "more{where}, or shorten the row.",
                    axis=axis,
                    enough=enough,
                )
        if self.plan is not None:
            limit(
                loads[0],
                max(width for width, count in buckets_of(self.plan) if count),
                "The widest place in the plan{where} holds {most} elements, but row {row} has "
                "{length}.\nGive the plan a bucket of width {longest}, or shorten the row.",
            )


def _as_capacity(capacity: Any, where: str) -> tuple[int, ...]:
    if not (isinstance(capacity, tuple | list) and capacity):
        return (as_size(capacity, f"capacity{where}"),)
    return tuple(as_size(n, f"capacity[{i}]{where}") for i, n in enumerate(capacity))


def _check_not_too_deep(capacity: tuple[int, ...], forms: list[Form], where: str) -> None:
    # Skip an item with no elements: it may lack levels that the rest of the stream has.
    if len(capacity) > 1 and all(all(form.has_elements()) for form in forms):
        as_sizes(capacity, max(max(form.axes()) for form in forms), f"capacity{where}")


def _as_plan(plan: Any, num_rows: int, where: str) -> BucketPlan | None:
    if plan is not None:
        require_plan(plan)
        if (places := sum(plan.counts)) < num_rows:
            raise ValueError(
                f"The plan{where} has places for {places} rows, but each batch has {num_rows}, and "
                f"a filler row needs a place too.\nPass num_rows={places}, or add "
                f"{num_rows - places} to the count of its narrowest bucket."
            )
    return plan


def _read_each(argument: Any, read: Callable[[Any, str], Any]) -> Any:
    """Calls `read(value, where)` on the argument, or on each of its values if it is a dict."""
    if isinstance(argument, Mapping):
        return {name: read(x, f" for {name!r}") for name, x in argument.items()}
    return read(argument, "")


class Budgets:
    """The arguments `capacity` and `plan`, each of which is one value or a dict."""

    def __init__(self, capacity: Any, plan: Any, num_rows: int) -> None:
        self._capacity = _read_each(capacity, _as_capacity)
        self._plan = _read_each(plan, lambda x, where: _as_plan(x, num_rows, where))

    def of(self, forms: list[Form], names: list[Any] | None) -> list[Budget]:
        """A budget for each `Ragged` in a dict, or for a lone `Ragged` if `names` is None."""
        found = []
        for what, given in dict(capacity=self._capacity, plan=self._plan).items():
            if not isinstance(given, dict):
                found.append([given] * len(forms))
            elif names is None:
                raise TypeError(
                    f"{what} is a dict, but the source holds no dict. Pass one {what} alone."
                )
            elif set(given) - set(names) or (what == "capacity" and set(names) - set(given)):
                raise ValueError(
                    f"{what} has the keys {list(given)}, but the source has a Ragged under "
                    f"{names}.\nUse those keys. A plain array needs no {what}."
                )
            else:
                found.append([given.get(name) for name in names])
        if isinstance(self._capacity, dict):
            for name, form in zip(names or (), forms, strict=True):
                _check_not_too_deep(self._capacity[name], [form], f" for {name!r}")
        else:
            _check_not_too_deep(self._capacity, forms, "")
        return list(map(Budget, *found))
