"""Errors for what an array or a data frame allows and a `Ragged` does not. Each says what to do."""

from typing import Any, NoReturn

from .base import Ragged
from .records import named_fields

# Names that users of pandas, Polars and NumPy try first, each with our nearest equivalent.
_OUR_NAMES = {
    **dict.fromkeys(["ffill", "bfill", "forward_fill", "backward_fill"], "fill_forward"),
    **dict.fromkeys(["ewm", "ewm_mean"], "discounted_cumsum"),
    **dict.fromkeys(["assign", "with_columns"], "with_fields"),
    **dict.fromkeys(["columns", "keys"], "fields"),
    **dict.fromkeys(["lag", "pct_change"], "shift"),
    **dict.fromkeys(["dropna", "drop_nulls"], "filter"),
    "tolist": "to_list",
    "apply": "map",
}


def refuse_bool(self: Ragged) -> NoReturn:
    raise TypeError(
        "The truth value of a Ragged is ambiguous.\n"
        "Use r.any(axis=None) or r.all(axis=None), and & or | in place of `and` or `or`."
    )


def refuse_array(self: Ragged, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(
        "A Ragged cannot become a rectangular array implicitly.\n"
        "For a column of a table that was grouped, use ragged.ungroup(r, order). Otherwise use "
        "r.to_padded(), r.flatten() or r.to_list(). For a function of each element, use NumPy's, "
        "as in np.exp(r), or r.map(jnp.exp). To index an array, use ragged.take(table, r)."
    )


def refuse_assignment(self: Ragged, index: Any, value: Any) -> NoReturn:
    if not isinstance(index, str):
        raise TypeError(
            "A Ragged is immutable, so its elements cannot be assigned.\n"
            "To get one with some of them replaced, use ragged.where(mask, value, r)."
        )
    argument = f"{index}=value" if index.isidentifier() else f"**{{{index!r}: value}}"
    raise TypeError(
        "A Ragged is immutable, so a field cannot be assigned.\n"
        f"To get a record with that field added or replaced, use r.with_fields({argument})."
    )


def refuse_attribute(self: Ragged, name: str) -> NoReturn:
    """Python calls this only for an attribute that it has not found."""
    message = f"{type(self).__name__!r} object has no attribute {name!r}"
    # Libraries probe for private names often, and may do so before the fields are set.
    if not name.startswith("_") and name in named_fields(vars(self).get("values")):
        message += f".\nFor the field of that name, use r[{name!r}]."
    elif name in ("T", "mT", "transpose", "swapaxes"):
        message += (
            ".\nFor the first elements of all rows, then the second and so on, use "
            "r.by_position(). To transpose each element, use r.map(jnp.transpose)."
        )
    elif name in _OUR_NAMES:
        message += f".\nThe nearest equivalent is r.{_OUR_NAMES[name]}."
    raise AttributeError(message, name=name, obj=self)
