"""Advice from `_tables/`."""

from .entry import ROWS, Advice

PANDAS, POLARS = "__import__('pandas')", "__import__('polars')"
GROUPS = [[0], [1, 2], [3]]
# The places of `flat`, in the rows of `r`.
ORDER = "r.with_values(np.int32([0, 1, 2, 3, 7, 7]))"

ADVICE = [
    Advice(
        "ragged.take(flat, ragged.group_by(ids))",
        {"ragged.take(flat, ragged.`group_by`(ids)[0])": [[100], [1, 2], [3]]},
        ids="[0, 1, 1, 2]",
    ),
    # group_by.py
    Advice(
        "ragged.group_by(column)",
        {
            "ragged.group_by(`column.struct.unnest()`)[0]": GROUPS,
            "(lambda column: ragged.group_by(`pa.Table.from_struct_array(column)`)[0])"
            "(column.to_arrow())": GROUPS,
        },
        column=POLARS + ".Series([dict(a=0, b=b) for b in (0, 1, 1, 2)])",
        pa="__import__('pyarrow')",
    ),
    Advice("ragged.group_by(r)", {"ragged.group_by(`r.flatten()`)[1]": [1, 2, 3, 100]}),
    Advice(
        "ragged.group_by(columns)",
        {"ragged.group_by(`tuple(columns)`)[0]": GROUPS},
        columns="[np.array([0, 0, 0, 1]), np.array([0, 1, 1, 0])]",
    ),
    Advice(
        "ragged.group_by('a')",
        {
            "ragged.group_by(`df['a']`)[0]": [[0, 1, 2], [3]],
            "ragged.group_by(`x.ravel()`)[0]": GROUPS,
            "ragged.group_by(`(df['a'], df['b'])`)[0]": GROUPS,
        },
        x="np.array([[0, 1], [1, 2]])",
        df=PANDAS + ".DataFrame({'a': [0, 0, 0, 1], 'b': [0, 1, 1, 0]})",
    ),
    Advice(
        "ragged.group_by(keys)",
        {"ragged.group_by(keys, `num_rows=`3)[0]": GROUPS},
        keys="np.int32([0, 1, 1, 2])",
        traced="keys",
    ),
    Advice(
        "ragged.group_by(keys)",
        {
            "ragged.group_by(keys`.fillna(value)`)[0]": GROUPS,
            "ragged.group_by(other`.fill_null(value)`)[0]": GROUPS,
        },
        keys=PANDAS + ".Series(['a', None, None, 'c'])",
        other=POLARS + ".Series(['a', None, None, 'c'])",
        value="'b'",
    ),
    Advice(
        "ragged.group_by(keys, num_rows=3)",
        {
            "ragged.group_by(keys`.astype(int)`, `num_rows`=3)[0]": GROUPS,
        },
        keys="np.float32([0, 1, 1, 2])",
    ),
    Advice(
        "ragged.group_by((a, b), num_rows=3)",
        {"ragged.group_by(`a * num_b + b`, `num_rows`=3)[0]": GROUPS},
        a="np.array([0, 0, 0, 1])",
        b="np.array([0, 1, 1, 0])",
        num_b="2",
    ),
    # take.py
    Advice(
        "ragged.take(table, indices)",
        {
            "`table[indices]`": [[100], [], [1, 1], [3]],
            "`table.pick(indices, fill=`0)": [[100], [], [1, 1], [3]],
            "ragged.take(`table.flatten()`, indices)": [[100], [], [100, 100], [100]],
        },
        table="r",
        indices="0 * ints",
    ),
    Advice(
        "ragged.take(flat, ints)",
        {"ragged.take(flat, ints, `fill=`0)": [[0], [], [1, 2], [3]]},
    ),
    Advice(
        "ragged.take(t, order)",
        {
            "ragged.take(`(t - t.min()) // pd.Timedelta(seconds=1)`, order)": [
                [99],
                [],
                [0, 1],
                [2],
            ],
            "(lambda t: ragged.take(`(t - t.min()).dt.total_seconds()`, order))(other)": [
                [99],
                [],
                [0, 1],
                [2],
            ],
        },
        t=PANDAS + ".Series(np.datetime64('2025', 'us') + np.int64(flat).view('m8[s]'))",
        other=POLARS + ".Series(t.dt.tz_localize('UTC'))",
        order=ORDER,
    ),
    # ungroup.py
    Advice(
        "ragged.ungroup(r[:, 1:], order)",
        {
            "ragged.ungroup(r[:, 1:], `order[:, 1:]`, `fill=`0)": [0, 0, 2, 0, 0, 0],
            "ragged.ungroup(r.filter(keep), `order.filter(keep)`, fill=0)": [100, 0, 0, 3, 0, 0],
        },
        order=ORDER,
        keep="r > 2",
    ),
    Advice(
        "ragged.ungroup(r, order)",
        {"ragged.ungroup(r, order, `size=`7, fill=0)": [0, 0, 0, 100, 1, 2, 3]},
        order=ORDER + " + 3",
    ),
    Advice(
        "ragged.ungroup(r, order, fill=0)",
        {"`ragged.ops.segment_sum`(r.flatten(), order.flatten())": [101, 5]},
        order=ORDER + " // 2",
    ),
    Advice(
        "ragged.ungroup(r, order)",
        {
            "ragged.ungroup(r, order, `fill=`0)": [100, 1, 2, 3, 0, 0],
            "ragged.ungroup(r, order, `size=`4)": [100, 1, 2, 3],
        },
        order=ORDER,
    ),
    Advice(
        "ragged.ungroup(x, order)",
        {
            "ragged.ungroup(`order.broadcast(x)`, order, size=4)": [10, 30, 30, 40],
            "ragged.take(ragged.ungroup(`ragged.zip`(a=r), order, size=4), order)": dict(a=ROWS),
        },
        x="per_row",
        order=ORDER,
    ),
]
