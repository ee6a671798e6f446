"""Advice from the operations on nested rows."""

from .entry import ROWS, SUMS, Advice

NESTED = [ROWS[:1], [], ROWS[1:]]
TOTALS = [[100], [], [0, 3, 3]]
JOINED = [[100], [], [1, 2, 3]]
_ROWS = "Ragged.from_lengths(r, [1, 0, 3], capacity=5)"


def nested(bad, fixes, /, **names):
    """Here `r` is nested."""
    return Advice(bad, fixes, r=_ROWS, totals="r.sum(2)", **names)


def record(bad, fixes, /):
    """Here `r` is a record, with three nested fields and a plain one."""
    return Advice(bad, fixes, rows=_ROWS, r="ragged.zip(name=rows, a=rows, b=rows, c=rows.sum(2))")


ADVICE = [
    nested(
        "r.unique()",
        {
            "`r.with_values(r.values.`unique())": NESTED,
            "`r.flatten(axis=2)`.unique()": JOINED,
            "(lambda r: `r['name']`)(ragged.zip(name=totals, parts=r)).unique()": [
                [100],
                [],
                [0, 3],
            ],
        },
    ),
    record(
        "r[r['a'] > 2]",
        {
            "`r['name']`[r['a'] > 2]": [[[100]], [], [[], [], [3]]],
            "(lambda keep: `r.with_fields(name=r['name'][keep])`)(r['a'] > 2)['name']": [
                [[100]],
                [],
                [[], [], [3]],
            ],
            "(lambda keep: r[`keep.any(axis=2)`]['a'])(r['a'] > 2)": [[[100]], [], [[3]]],
        },
    ),
    record(
        "r.map(lambda x: x)",
        {
            "`r['name']`.map(abs)": NESTED,
            "`ragged.zip`(**`r[['a', 'b']]`.split_fields()).map(lambda x: x['a'])": NESTED,
        },
    ),
    record("r.sum(2)", {"`r['name']`.sum(2)": TOTALS, "`r[['a', 'b']]`.sum(2)['a']": TOTALS}),
    record("r[['a', 'b']].flatten(2)", {"`r['name']`.flatten(2)": JOINED}),
    record("r.flip(2)", {"`r['name']`.flip(2)": [[[100]], [], [[], [2, 1], [3]]]}),
    record("r.flip(0)", {"`r['name']`.flip(1)": [[[100]], [], [[3], [1, 2], []]]}),
    record("r.first(fill=[])", {"r.first(`fill=0`)['a']": [[100], [], []]}),
    nested("r.first(fill=[1, 2])", {"r.first(`fill=[]`)": [[100], [], []]}),
    nested(
        "jax.jit(lambda limit: r[r > limit][2])(1)",
        {"jax.jit(lambda r, i: `r.take_rows([i], capacity=`3))(r, 2)": NESTED[2:]},
    ),
    nested(
        "r.with_capacity((4, 3))",
        {"r.with_capacity(`capacity=`(None, 4))": NESTED, "`r.with_capacity((None, 4))`": NESTED},
    ),
    nested(
        "r.combinations(2, capacity=3)",
        {"r.combinations(2, `capacity=`(3, 4))[1]": [[], [], [[1, 2], [3], [3]]]},
        traced="r",
    ),
    nested(
        "ragged.zip(a=r).with_fields(b=x)",
        {
            "ragged.zip(a=r).with_fields(b=`x[:, :, None]`)['b']": [[[100]], [], [[], [3, 3], [3]]],
            "`ragged.zip`(a=r, b=x)['b']": TOTALS,
        },
        x="totals",
    ),
    nested(
        "r * x",
        {
            "r * `x[:, None, None]`": [[[200]], [], [[], [4, 8], [12]]],
            "r - `r.sum(axis=2, keepdims=True)`": [[[0]], [], [[], [-2, -1], [0]]],
        },
        x="np.float32([2, 3, 4])",
    ),
    nested(
        "r - x",
        {
            "r - `x[:, :, None]`": [[[0]], [], [[], [-2, -1], [0]]],
            "r - r.sum(2, `keepdims=True`)": [[[0]], [], [[], [-2, -1], [0]]],
        },
        x="totals",
    ),
    nested(
        "(lambda r: r[positions])(totals)",
        {"(lambda r: `r.pick(positions, axis=1)`)(totals)": [[[100]], [], [[], [3, 3], [0]]]},
        positions="r.astype(int) * (r < 3).astype(int)",
    ),
    nested(
        "r.max(2, initial=np.float32([1, 2, 3]))",
        {
            "`ragged.where`(r.count(2) > 0, r.max(2), np.float32([[1], [2], [7]]))": [
                [100],
                [],
                [7, 2, 3],
            ]
        },
    ),
    nested(
        "r.broadcast(x)",
        {
            "0 * r + `x[:, None, None]`": [[[2]], [], [[], [4, 4], [4]]],
            "`r.count(axis=2).broadcast(x)`": [[2], [], [4, 4, 4]],
            "(lambda x: `r.with_values(r.values.broadcast(x))`)(np.arange(5))": [
                [[0]],
                [],
                [[], [2, 2], [3]],
            ],
        },
        x="np.float32([2, 3, 4])",
    ),
    nested(
        "r[:, :, 0]",
        {
            "`r.first`(`axis=2`, `fill=`0)": [[100], [], [0, 1, 3]],
            "`r.last`(axis=2, fill=0)": [[100], [], [0, 2, 3]],
            "`r.pick`(1, axis=2, fill=0)": [[0], [], [0, 2, 0]],
        },
    ),
    nested(
        "ragged.gather_sum(table, indices)",
        {
            "`table.pick(indices)`.sum(2)": [[100], [], [0, 6, 0]],
            "ragged.gather_sum(`table.flatten()`, indices)": [[100], [], [0, 3, 100]],
        },
        table="totals",
        indices="r.astype(int) * (r < 3).astype(int)",
    ),
    nested(
        "r.count(where=where)",
        {
            "r.count(`axis=(1, 2)`, where=where)": [1, 0, 2],
            "r.count(where=`where.any(axis=2)`)": [1, 0, 2],
        },
        where="r > 1",
    ),
    nested(
        "r.argmax((1, 2))",
        {"`r.flatten(axis=2)`.argmax(`axis=1`)": [0, -1, 2], "r.argmax(`axis=None`)": 0},
    ),
    nested(
        "r[..., 0]",
        {
            "(lambda r, i: `r[:, :, i]`)(r[totals > 0], 0)": [[100], [], [1, 3]],
            "(lambda r, i: `r[:, i]`)(r[::2], -1)": [[100], [3]],
            "`r.pick`(0, fill=[])": [[100], [], []],
        },
    ),
    nested(
        "r.pick(positions, axis=2)",
        {"r.pick(`positions[..., 0]`, axis=2, fill=0)": [[100], [], [0, 2, 3]]},
        positions="r.argmax(2, keepdims=True)",
    ),
    nested(
        "ragged.concat([x, r], 2)",
        {"ragged.concat([`x[:, :, None]`, r], 2)": [[[100, 100]], [], [[0], [3, 1, 2], [3, 3]]]},
        x="totals",
    ),
    nested(
        "ragged.stack([r, totals])",
        {"ragged.stack([`r.flatten(axis=2)`, totals])": [JOINED, TOTALS]},
    ),
    record(
        "r[['a', 'b']].count(2)",
        {
            "r[['a', 'b']].count(`axis=1`)": [1, 0, 3],
            "`r['name']`.count(2)": [[1], [], [0, 2, 1]],
        },
    ),
    nested(
        "ragged.concat([7, r], 1)",
        {"ragged.concat([7, r], `axis=2`)": [[[7, 100]], [], [[7], [7, 1, 2], [7, 3]]]},
    ),
    nested(
        "r.cumsum()",
        {
            "r.cumsum(`axis=2`)": [[[100]], [], [[], [1, 3], [3]]],
            "`r.flatten(axis=2)`.cumsum()": [[100], [], [1, 3, 6]],
        },
    ),
    nested(
        "r.sum()",
        {
            "r.sum(`axis=2`)": TOTALS,
            "r.sum(`axis=(1, 2)`)": [100, 0, 6],
            "r.sum(`axis=None`)": sum(SUMS),
        },
    ),
    nested(
        "r.pick(zeros)",
        {
            "r.pick(zeros, `axis=1`)": [[[100]], [], [[], [], []]],
            "r.pick(zeros, `axis=2`, fill=-1)": [[100], [], [-1, 1, 3]],
        },
        zeros="0 * totals.astype(int)",
    ),
]
