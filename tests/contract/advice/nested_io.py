"""Advice from `_io/` about rows of rows."""

from .entry import Advice

NESTED = [[[100], []], [], [[1, 2], [3]]]

ADVICE = [
    # innermost.py
    Advice(
        "Ragged.from_rows(rows, levels=2)",
        {"Ragged.from_rows(rows, `levels={'a': 1, 'b': 2}`)": dict(a=[[5, 6]], b=NESTED[:1])},
        rows=str([dict(a=[5, 6], b=NESTED[0])]),
    ),
    # nesting.py
    Advice(
        "Ragged.from_rows(rows)", {"Ragged.from_rows(rows, `levels=2`)": NESTED}, rows=str(NESTED)
    ),
    Advice(
        "Ragged.from_rows(list(r))",
        {"Ragged.from_rows(list(r), `levels=2`)": NESTED},
        r=f"Ragged.from_rows({NESTED}, levels=2)",
    ),
    Advice(
        "Ragged.from_rows(rows, levels=2)",
        {"Ragged.from_rows(rows, `levels=3`)": [NESTED]},
        rows=str([NESTED]),
    ),
]
