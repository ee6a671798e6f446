"""The limits that end a batch: a capacity for each `Ragged`, and perhaps a plan."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from .._buckets.plan import BucketPlan, buckets_of, places_from, require_plan
from .._core.arguments import as_size
from .._core.checks import Checks
from .packing import HostRows


class Budget(NamedTuple):
    """What one batch can hold of one `Ragged`."""

    capacity: int
    plan: BucketPlan | None

    def rows_that_fit(self, lengths: Int[np.ndarray, " rows"]) -> int:
        """How many of these rows, from the first on, fit in one batch."""
        count = int(np.searchsorted(np.cumsum(lengths), self.capacity, side="right"))
        if self.plan is None:
            return count
        longer = np.cumsum(lengths[:count, None] > np.array(self.plan.widths), axis=0)
        return int(np.all(longer <= places_from(self.plan)[1:], axis=1).sum())

    def check(self, rows: HostRows, where: str) -> None:
        """Raises if some row would not fit even alone. `where` names the `Ragged`, if need be."""

        def limit(most: int, message: str) -> None:
            numbers = dict(row=rows.ids, length=rows.lengths, longest=rows.lengths.max(initial=0))
            Checks().fail_if(
                rows.lengths > most, ValueError, message, most=most, where=where, **numbers
            )

        fix = "Raise it to {longest} or more" if where else "Pass capacity={longest} or more"
        limit(
            self.capacity,
            "The capacity{where} is {most}, but row {row} has {length} elements, and a batch "
            f"holds whole rows.\n{fix}, or shorten the row.",
        )
        if self.plan is not None:
            limit(
                max(width for width, count in buckets_of(self.plan) if count),
                "The widest place in the plan{where} holds {most} elements, but row {row} has "
                "{length}.\nGive the plan a bucket of width {longest}, or shorten the row.",
            )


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


def _each(argument: Any, read: Callable[[Any, str], Any]) -> Any:
    if isinstance(argument, Mapping):
        return {name: read(x, f" for {name!r}") for name, x in argument.items()}
    return read(argument, "")


class Budgets:
    """The arguments `capacity` and `plan`, each of which is one value or a dict."""

    def __init__(self, capacity: Any, plan: Any, num_rows: int) -> None:
        self._capacity = _each(capacity, lambda x, where: as_size(x, f"capacity{where}"))
        self._plan = _each(plan, lambda x, where: _as_plan(x, num_rows, where))

    def of(self, names: list[Any] | None) -> list[Budget]:
        """One for each name of a `Ragged` in a dict. With None, one for a lone `Ragged`."""
        found = []
        for what, given in dict(capacity=self._capacity, plan=self._plan).items():
            if not isinstance(given, dict):
                found.append([given] * len(names or [None]))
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
        return list(map(Budget, *found))
