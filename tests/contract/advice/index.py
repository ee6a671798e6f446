"""Advice from `r[index]`, and from the operations behind it."""

from .entry import ROWS, Advice

MASK = "lengths >= 2"
SECONDS = [[10], [], [20, 30], [40]]

ADVICE = [
    Advice("r[rows]", {"`r.take_rows(rows)`": [[1, 2], []]}, rows="[2, ragged.NO_ROW]"),
    # Rows.
    *(
        Advice(
            "r[mask]",
            {
                "`r.filter(r.broadcast(mask))`": [[], [], [1, 2], []],
                "`r.filter(r.broadcast(mask))`.sum(axis=None)": 3,
            },
            mask=MASK,
            traced=traced,
        )
        for traced in ("r mask", "mask")
    ),
    Advice("r[mask]", {"`r.take_rows(mask, capacity=`6)": [[1, 2]]}, mask=MASK, traced="r"),
    Advice(
        "r[rows]",
        {"`r.take_rows(rows, capacity=`6)": [[3], [], [1, 2]]},
        rows="np.array([-1, 1, 2])",
        traced="r rows",
    ),
    Advice("r[i]", {"`r.take_rows([i], capacity=`6)": [[1, 2]]}, i="-2", traced="r i"),
    Advice("r[i, j]", {"`r.take_rows([i], capacity=`6`)[:, j]`": [2]}, i="2", j="-1", traced="j"),
    Advice(
        "r[i, a:b]",
        {"`r.take_rows([i], capacity=`6`)[:, a:b]`": [[2]]},
        i="2",
        a="1",
        b="5",
        traced="a b",
    ),
    Advice(
        "r[start : start + count]",
        {
            "`r.take_rows(start + jnp.arange(count), capacity=`6)": [[], [1, 2]],
            "`r.filter(r.broadcast(mask))`": [[], [], [1, 2], []],
        },
        start="1",
        count="2",
        mask="np.array([False, True, True, False])",
        traced="r start mask",
    ),
    Advice("r[None]", {"`r[..., None]`": [[[100]], [], [[1], [2]], [[3]]]}),
    Advice("r[mask]", {"`r[r.with_values(mask)]`": [[], [], [1, 2], [3]]}, mask="per_slot != 5"),
    # Positions.
    Advice(
        "r[rows, starts:stops]",
        {
            "`r[:, starts:stops]`": [[], [], [1], [3]],
            "`r[:, starts:stops][rows]`": [[3], [1]],
        },
        rows="[3, 2]",
        starts="0",
        stops="np.int32([0, 1, 1, 5])",
    ),
    Advice(
        "r[:, positions]",
        {
            "`r.pick`(positions, fill=0)": [100, 0, 2, 3],
            "`r[..., None]`": [[[100]], [], [[1], [2]], [[3]]],
        },
        positions="np.int32([0, 0, 1, 0])",
    ),
    Advice(
        "r[:, -2]",
        {
            "`r.first`(`fill=`0)": [100, 0, 1, 3],
            "`r.last`(`fill=`0)": [100, 0, 2, 3],
            "`r.pick`(1, `fill=`0)": [0, 0, 2, 0],
            "`r.pick(r.lengths - 2, fill=`0)": [0, 0, 1, 0],
        },
    ),
    Advice("r.pick(r.argmax())", {"r.pick(r.argmax(), `fill=`0)": [100, 0, 2, 3]}),
    Advice(
        "r[x]",
        {"r[`r > 0`]": ROWS, "r[x`.astype(int)`]": [[100], [], [2, 1], [3]]},
        x="r.with_values(np.float32([0, 1, 0, 0, np.nan, np.nan]))",
    ),
    Advice(
        "r[positions]",
        {"r.`take_rows`([2])[positions]": [[2, 1]]},
        positions="Ragged.from_rows([[1, 0]])",
    ),
    Advice(
        "r.filter(mask)",
        {
            "r.filter(`r > 0`)": ROWS,
            "r.filter(`r.with_values(mask)`)": [[], [], [1, 2], [3]],
            "`r[rows]`": [[1, 2]],
        },
        mask="per_slot != 5",
        rows=MASK,
    ),
    Advice(
        "pairs.filter(keep)",
        {
            "pairs.filter(`keep.all(axis=-1)`)": [[], [], [], []],
            "pairs.filter(`keep.any(axis=-1)`)": [[[100, 10]], [], [], [[3, 40]]],
        },
        keep="pairs > 35",
    ),
    # Features.
    Advice(
        "r[..., k]",
        {
            "`r.map(lambda x: x[..., k])`[..., 0]": SECONDS,
            "`r.map(lambda x: x[k])`[..., 0]": [[-100], [], [-1, -2], [-3]],
        },
        r="pairs.map(lambda x: jnp.stack([x, -x]))",
        k="1",
        traced="k",
    ),
    Advice(
        "r[..., start : start + count]",
        {"`r.map(lambda x: x[..., start + jnp.arange(count)])`[..., 0]": SECONDS},
        r="pairs",
        start="1",
        count="1",
        traced="start",
    ),
    Advice(
        "r[..., mask]",
        {"`r.map(lambda x: jnp.where(mask, x, 0))`.sum(axis=-1)": SECONDS},
        r="pairs",
        mask="np.array([False, True])",
        traced="mask",
    ),
    Advice("r[..., i]", {"`r[:, i]`": [1, 3], "`r.pick`(i)": [1, 3]}, r="r[2:]", i="0"),
    # Several indices at once.
    Advice(
        "r[:, 0, 'pt']",
        {
            "`r['pt'][:, 0]`": [[1, 20], [3, 40]],
            "`r[keep][..., 0]`['pt']": [[2], [3]],
            "`r[['pt', 'eta']]`[..., 0]": dict(pt=[[1, 2], [3]], eta=[[-1, -2], [-3]]),
        },
        r="ragged.zip(pt=pairs[2:], eta=-pairs[2:], phi=pairs[2:])",
        keep="r['pt'][..., 0] > 1",
    ),
    Advice(
        "r[rows, :, features]",
        {"`r[rows][..., features]`": [[[40, 3]], [[20, 1], [30, 2]]]},
        r="pairs",
        rows="[3, 2]",
        features="[1, 0]",
    ),
]
