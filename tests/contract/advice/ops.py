"""Advice from the rest of `_ops/`, and from `_segments/`."""

from .entry import ROWS, SUMS, Advice

PADDED = [[100, 0], [0, 0], [1, 2], [3, 0]]
PLUS_PER_ROW = [[110], [], [31, 32], [43]]
PAIR_SUMS = [[110], [], [21, 32], [43]]
SECONDS = [[10], [], [20, 30], [40]]
DESCENDING = [[100], [], [2, 1], [3]]
GRAM = [
    [[10000, 1000], [1000, 100]],
    [[0, 0], [0, 0]],
    [[5, 80], [80, 1300]],
    [[9, 120], [120, 1600]],
]

ADVICE = [
    # associative.py and axes.py
    Advice(
        "r.reduce(jnp.add, 0, axis=2)",
        {
            "r.reduce(jnp.add, 0, `axis=1`)": [[100, 10], [0, 0], [3, 50], [3, 40]],
            "r.reduce(jnp.add, 0, `axis=(0, 1)`)": [106, 100],
            "`r.map`(jnp.sum)": PAIR_SUMS,
        },
        r="pairs",
    ),
    Advice(
        "r.sum(axis=0)",
        {
            "r.sum(`axis=1`)": SUMS,
            "r.sum(`axis=(0, 1)`)": 106,
            "`r.by_position().sum()`": [104, 2],
        },
    ),
    Advice(
        "r.cumsum(axis=0)",
        {
            "r.cumsum(`axis=1`)": [[100], [], [1, 3], [3]],
            "`r.by_position()`.cumsum()": [[100, 101, 104], [2]],
        },
    ),
    Advice("r.sum(axis=2)", {"r.sum(`axis=1`)": SUMS, "r.sum(`axis=None`)": 106}),
    Advice(
        "r.argmin(axis=(0, 1))",
        {"r.argmin(`axis=1`)": [0, -1, 0, 0], "r.argmin(`axis=None`)": 1},
    ),
    Advice(
        "r.sum(where=mask)",
        {
            "r.sum(where=`r > 0`)": SUMS,
            "r.sum(where=`r.with_values(mask)`)": [0, 0, 3, 3],
            "(lambda mask: r.sum(where=`r.broadcast(mask)`))(lengths < 2)": [100, 0, 0, 3],
        },
        mask="per_slot != 5",
    ),
    # attention.py
    Advice(
        "ragged.attention(r, *[r[..., None]] * 2)",
        {"attend(`r.map(lambda x: x.reshape(heads, -1))`)[..., 0, 0]": ROWS},
        attend="lambda x: ragged.attention(x, x, x, window=(0, 0))",
        heads="1",
    ),
    Advice(
        "ragged.attention(pairs, k, k)",
        {
            "ragged.attention(pairs, *[k.`take_rows`([0] * 4)] * 2)[..., 1]": [
                [10],
                [],
                [10, 10],
                [10],
            ]
        },
        k="pairs[:1]",
    ),
    Advice(
        "ragged.attention(pairs, pairs, pairs, window=0)",
        {"ragged.attention(pairs, pairs, pairs, `window=(n, 0)`)[..., 1]": SECONDS},
        n="0",
    ),
    # concat.py
    Advice(
        "ragged.concat([r, x], axis=1)",
        {
            "ragged.concat([r, `x[:, None]`], axis=1)": [[100, 10], [20], [1, 2, 30], [3, 40]],
            "ragged.concat([r, `jnp.broadcast_to(x, (4, 4))`], axis=1)": [
                [*row, 10, 20, 30, 40] for row in ROWS
            ],
        },
        x="per_row",
    ),
    Advice(
        "ragged.concat([r, x])",
        {
            "ragged.concat([r, x], `axis=1`)": [[*row, 7] for row in ROWS],
            "ragged.concat([r, `Ragged.from_rows`(x)])": [*ROWS, *[[7]] * 4],
        },
        x="[[7.0]] * 4",
    ),
    Advice(
        "ragged.concat([ints, 2**32], axis=1)",
        {"ragged.concat([ints`.astype`(float), 2**32], axis=1)[:, -1]": [2**32] * 4},
    ),
    # bins.py
    Advice(
        "r.histogram(edges)",
        {"`r[..., k]`.histogram(edges)": [[1, 0], [0, 0], [1, 1], [0, 1]]},
        r="pairs",
        k="1",
        edges="Ragged.from_rows([[0.0, 25.0, 50.0]] * 4)",
    ),
    Advice(
        "ints.searchsorted(x)",
        {"ints`.astype`(x.dtype).searchsorted(x)": [1, 0, 2, 1]},
        x="np.uint32([4_000_000_000] * 4)",
    ),
    Advice(
        "x.histogram(edges)",
        {
            "x.histogram(`Ragged.from_padded(jnp.tile(jnp.asarray(edges), (len(x), 1)))`)": [
                [0, 1],
                [0, 0],
                [2, 0],
                [1, 0],
            ]
        },
        x="r",
        edges="np.float32([0, 50, 100])",
        traced="edges",
    ),
    Advice(
        "x.histogram(edges)",
        {"x.histogram(`Ragged.from_padded(np.tile(edges, (len(x), 1)))`)": [[1, 1]]},
        x="Ragged.from_rows([[1_700_000_010, 1_700_000_050]])",
        edges="1_700_000_000 + np.array([0, 30, 200])",
    ),
    # concat.py and differences.py
    Advice(
        "ragged.concat([a, b], axis=2)",
        {
            "ragged.concat([r, r], `axis=0`)": ROWS + ROWS,
            "ragged.concat([r, r], `axis=1`)": [row + row for row in ROWS],
            "`a.map(lambda x, y: jnp.concatenate([x, y]), b)`[2]": [
                [1, 20, -1, -20],
                [2, 30, -2, -30],
            ],
        },
        a="pairs",
        b="-pairs",
    ),
    Advice(
        "ragged.concat([r, r[:1]], axis=1)", {"ragged.concat([r, r[:1]], `axis=0`)": [*ROWS, [100]]}
    ),
    Advice(
        "r.unwrap(256)",
        {"`r.astype`(int).unwrap(256)": [[200, 10 + 256], [10, 200 - 256]]},
        r="Ragged.from_rows([[200, 10], [10, 200]], dtype='uint32')",
    ),
    # elementwise/
    Advice(
        "r + x",
        {
            "r + `x[:, None]`": PLUS_PER_ROW,
            "r + `r.broadcast(x)`": PLUS_PER_ROW,
            "r - r.min(`keepdims=True`)": [[0], [], [0, 1], [0]],
            "(`r[..., None]` + x)[0]": [[110, 120, 130, 140]],
        },
        x="per_row",
    ),
    Advice(
        "r + x",
        {
            "r + `r.with_values(x)`": [[105], [], [7, 9], [11]],
            "r + `ragged.take(x, order)`": [[108], [], [8, 8], [8]],
        },
        x="per_slot",
    ),
    Advice("pairs - r", {"(pairs - `r[..., None]`)[2]": [[0, 19], [0, 28]]}),
    Advice(
        "pairs + x",
        {"(pairs + `x.reshape(4, 1, 1)`)[..., 0]": PLUS_PER_ROW},
        x="per_row",
    ),
    Advice("ragged.where(flat > 2, flat, 0)", {"`jnp.where`(flat > 2, flat, 0)": [100, 0, 0, 3]}),
    Advice(
        "np.negative(r, where=keep)",
        {
            "`ragged.where(keep, new, r)`": [[-100], [], [1, 2], [-3]],
            "np.negative(`r.astype(dtype)`)": [[-100], [], [-1, -2], [-3]],
        },
        keep="r > 2",
        new="-r",
        dtype="int",
    ),
    Advice(
        "np.add.reduce(r)",
        {
            "`r.sum()`": SUMS,
            "`r.reduce(jnp.add, 0)`": SUMS,
            "`r.cumsum()`": [[100], [], [1, 3], [3]],
            "`r.associative_scan(jnp.add)`": [[100], [], [1, 3], [3]],
            "np.add(*`ragged.cartesian(a, b)`)": [[200], [], [2, 3, 3, 4], [6]],
        },
        a="r",
        b="r",
    ),
    Advice(
        "matrix @ r",
        {"(`r @ matrix`)[..., 0]": SECONDS, "`r.map(lambda x: matrix @ x)`[..., 0]": SECONDS},
        r="pairs",
        matrix="np.float32([[0, 1], [1, 0]])",
    ),
    Advice(
        "erf(r)",
        {"`r.map(jax.scipy.special.erf)` > 0.9": [[1], [], [0, 1], [1]]},
        erf="__import__('scipy.special').special.erf",
    ),
    Advice(
        "np.where(keep)",
        {"`keep.with_values(keep.positions)[keep]`": [[0], [], [1], [0]]},
        keep="r > 1",
    ),
    Advice("np.sum(r)", {"`r.sum`()": SUMS}),
    # gather_sum.py
    Advice(
        "ragged.gather_sum(table, indices, weights)",
        {"ragged.gather_sum(table, indices, `weights[..., None]`)[2]": [[3] * 3, [50] * 3]},
        table="np.ones((4, 2, 3), 'float32')",
        indices="ints % 4",
        weights="pairs",
    ),
    Advice(
        "ragged.gather_sum(per_row, indices)",
        {"ragged.gather_sum(per_row, indices`.astype(int)`)": [10, 0, 50, 40]},
        indices="r % 4",
    ),
    Advice(
        "ragged.gather_sum(per_row, indices)",
        {"ragged.gather_sum(per_row, `indices[..., k]`)": [10, 0, 50, 40]},
        indices="ints[..., None] % 4",
        k="0",
    ),
    # map.py
    Advice(
        "Ragged.tabulate(jnp.add, lengths)",
        {"Ragged.tabulate(jnp.add, lengths, `capacity=`6)": [[0], [], [2, 3], [3]]},
        traced="lengths",
    ),
    # matmul.py
    Advice(
        "r @ matrices",
        {"`r.map(jnp.matmul, matrices)`[..., 0]": SECONDS, "`ragged.outer_sum(a, b)`": GRAM},
        r="pairs",
        matrices="r.with_values(np.float32([[[0], [1]]] * 6))",
        a="r",
        b="r",
    ),
    Advice(
        "r @ matrices",
        {"(r @ `matrices.mT`)[..., 0]": [[10], [], [1, 2], [40]]},
        r="pairs",
        matrices="np.float32([[[0, 1]], [[9, 9]], [[1, 0]], [[0, 1]]])",
    ),
    Advice(
        "r @ matrices",
        {"`r.map(jnp.matmul, matrices)`[..., 0, 0]": [[10], [], [1, 2], [40]]},
        r="pairs[:, :, None]",
        matrices="np.float32([[[0, 1]], [[9, 9]], [[1, 0]], [[0, 1]]]).mT",
    ),
    Advice(
        "r @ vectors",
        {"`r.map(jnp.matmul, vectors)`": [[10], [], [1, 2], [40]]},
        r="pairs",
        vectors="np.float32([[0, 1], [9, 9], [1, 0], [0, 1]])",
    ),
    Advice(
        "ragged.outer_sum(a, pairs)",
        {"ragged.outer_sum(`a[..., None]`, pairs)": [x[:1] for x in GRAM]},
        a="r",
    ),
    Advice(
        "ragged.outer_sum(pairs, b)",
        {"ragged.outer_sum(pairs, `b.map(jnp.ravel)`)": GRAM},
        b="pairs[..., None]",
    ),
    # padded.py
    Advice(
        "Ragged.from_padded(mask, mask=mask)",
        {"Ragged.from_padded(mask, mask=`mask != 0`)": ROWS},
        mask="r.to_padded()[0]",
    ),
    Advice("r.to_padded()", {"r.to_padded(`width=`2)[0]": PADDED}, traced="r"),
    Advice(
        "r.to_padded(1)",
        {
            "r.to_padded(`width=2`)[0]": PADDED,
            "r.to_padded(1, `truncate=True`)[0]": [[100], [0], [1], [3]],
        },
    ),
    Advice("r.by_position()", {"r.by_position(`width=`2)": [[100, 1, 3], [2]]}, traced="r"),
    Advice(
        "r.by_position(1)",
        {
            "r.by_position(`width=2`)": [[100, 1, 3], [2]],
            "`r[:, :1]`.by_position(1)": [[100, 1, 3]],
        },
    ),
    # quantile.py and scan.py
    Advice(
        "r.quantile([[0.25, 0.75]])",
        {"r.quantile(`[0.25, 0.75]`)[:, 2]": [1.25, 1.75]},
    ),
    Advice(
        "r.softmax(axis=-1)",
        {
            "`r.map(jax.nn.softmax)`[2]": [[0.5, 0.5], [0.5, 0.5]],
            "(r * 0).softmax(`axis=1`)[..., 0]": [[1], [], [0.5, 0.5], [1]],
        },
        r="pairs.map(lambda x: x.at[1].set(x[0]))",
    ),
    # sort.py
    Advice(
        "record.sort()",
        {"record.sort(`by='name'`)['x']": DESCENDING, "record.sort(`by=`-r)['x']": DESCENDING},
        record="ragged.zip(name=-r, x=r)",
    ),
    Advice(
        "r.sort(True)",
        {
            "r.sort(`r.map(f)`)": DESCENDING,
            "r.sort(`r.with_values(keys)`)": DESCENDING,
            "r.sort(`descending=True`)": DESCENDING,
        },
        f="jnp.negative",
        keys="-per_slot",
    ),
    Advice(
        "r.sort(by=r)",
        {"r.sort(by=`r[..., k]`)[2]": [[-2, -30], [-1, -20]]},
        r="-pairs",
        k="1",
    ),
    Advice(
        "r.top_k(-k)",
        {"`r.sort()[:, :k]`": [[0, 1], []]},
        r="Ragged.from_rows([[5, 0, 1], []], dtype='uint8')",  # -r would put the 0 last.
        k="2",
    ),
    Advice(
        "r.unique()",
        {"`r[..., k]`.unique()": SECONDS, "`r.map`(jnp.sum).unique()": PAIR_SUMS},
        r="pairs",
        k="1",
    ),
    # _segments/
    Advice(
        "ragged.ops.segment_sum(flat, ids)",
        {"ragged.ops.segment_sum(flat, ids, `num_segments=`4)": SUMS},
        ids="np.int32([0, 2, 2, 3])",
        traced="ids",
    ),
    Advice(
        "ragged.ops.segment_sum(per_slot, ids, 4, True)",
        {
            "ragged.ops.segment_sum(per_slot, ids.at[4:].set(`num_segments`), 4, True)": [
                5,
                0,
                13,
                8,
            ]
        },
        ids="np.int32([0, 2, 2, 3, -1, -1])",
        num_segments="4",
        traced="ids",
    ),
]
