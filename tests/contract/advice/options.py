"""Advice about `fields=`, `missing=`, `ragged.whole`, `scan_rows` and `pick`."""

from .entry import ROWS, SUMS, Advice

ARROW = "__import__('pyarrow')"
FIELDS = "Ragged.from_arrow(x, `fields=[`'a'])"
# The other rows hold 2, 0, 1 and 3 elements.
OTHER = "Ragged.from_rows([[1, 1], [], [1], [1, 1, 1]])"
COUNT = "lambda row, mask, other: other[1].sum()"
LONGER = "ragged.`plan_buckets`(`np.maximum(r.lengths, other.lengths)`)"

ADVICE = [
    # _io/
    Advice(
        "Ragged.from_arrow(x)",
        {
            "Ragged.from_arrow(x, `missing='drop'`)": ROWS,
            "Ragged.from_arrow(x, `missing=0`)": [[100], [0], [1, 2], [3]],
        },
        x=ARROW + ".array([[100], [None], [1, 2], [3]])",
    ),
    Advice(
        "Ragged.from_arrow(x, missing=np.nan)",
        {"Ragged.from_arrow(x, `missing=0`)": [[100], [0], [1, 2], [3]]},
        x=ARROW + ".array([[100], [None], [1, 2], [3]])",
    ),
    *(
        Advice(
            "Ragged.from_arrow(x)", {FIELDS: dict(a=ROWS)}, x=f"{ARROW}.table(dict(a=ROWS, b={b}))"
        )
        for b in ("per_row", "[['x']] * 4", "[[[1]]] * 4", "[[1]] * 4")
    ),
    # _buckets/
    Advice(
        "r.scan_rows(step, (0.0, 0))",
        {"r.scan_rows(step, `dict(mean=0.0, count=0)`)[0]['count']": [1, 0, 2, 1]},
        step="lambda carry, x: (carry | dict(count=carry['count'] + 1), None)",
    ),
    Advice(
        "r.map_rows(count, other)",
        {"r.map_rows(count, `ragged.whole(other)`)": [2, 0, 1, 3]},
        other=OTHER,
        count=COUNT,
    ),
    Advice(
        "r.map(f, ragged.whole(r))",
        {
            "r.`map_rows`(lambda *xs: row_sum(*xs[2]), ragged.whole(r))": SUMS,
            "r.`transform_rows`(lambda *xs: xs[2][0], ragged.whole(r))": ROWS,
        },
        f="lambda x, other: x",
    ),
    Advice(
        "r.map_rows(count, ragged.whole(other), plan=ragged.plan_buckets(lengths))",
        {f"r.map_rows(count, `ragged.whole`(other), plan={LONGER})": [2, 0, 1, 3]},
        other=OTHER,
        count=COUNT,
    ),
    # _ops/pick.py
    Advice(
        "r[positions]", {"`r.pick(positions, fill=`0)": [[0], [], [2, 0], [0]]}, positions="ints"
    ),
    Advice(
        "r.pick(r * 0)",
        {
            "r.pick((r * 0)`.astype(int)`)": [[100], [], [1, 1], [3]],
        },
    ),
    Advice(
        "r.pick(x)",
        {"r.pick((lambda r, k: `r[..., k]`)(x, 0))": [[100], [], [1, 1], [3]]},
        x="(ints * 0)[..., None]",
    ),
]
