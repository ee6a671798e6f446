"""Advice from `shift`, `rank` and `rolling`."""

from .entry import ROWS, Advice

SHIFTED = [[0], [], [0, 1], [0]]
RUNNING = [[100], [], [1, 3], [3]]

ADVICE = [
    Advice("r.ffill()", {"`r.fill_forward`()": ROWS}),
    Advice("r.diff() / r", {"`r.diff(prepend=`0) / r": [[1], [], [1, 0.5], [1]]}),
    Advice(
        "ints.shift()",
        {
            "ints.shift(`fill=0`)": SHIFTED,
            "ints`.astype(float)`.shift().fill_forward(fill=0)": SHIFTED,
        },
    ),
    Advice(
        "r.rank('first')",
        {
            "r.rank(`method='ordinal'`)": [[1], [], [1, 2], [1]],
            "r.rank(`descending=True`)": [[1], [], [2, 1], [1]],
        },
    ),
    Advice("r.rolling('1h', by=ints)", {"r.rolling(3600, `by=`ints).sum()": RUNNING}),
    Advice(
        "w.count()", {"w.count(`fill=0`)": [[0], [], [0, 2], [0]]}, w="r.rolling(2, min_count=2)"
    ),
    Advice("r.rolling(1.5)", {"r.rolling(1.5, `by=`ints).sum()": RUNNING}),
    Advice(
        "r.rolling(2, by='time')",
        {"r.rolling(2, `by=r['time']`).sum()['x']": RUNNING},
        r="ragged.zip(x=r, time=ints)",
    ),
    Advice(
        "r.rolling(2, by=by)", {"r.rolling(2, by=`by[..., k]`).sum()": RUNNING}, by="pairs", k="0"
    ),
    Advice(
        "r.rolling(2, by=times)",
        {
            "`r.sort(by=times)`.rolling(2, by=`times.sort()`).sum()": [[100], [], [2, 3], [3]],
            "ragged.take(flat, ragged.`group_by`(ids, `sort_by=`-flat)[0]).rolling(2).sum()": [
                [100],
                [2, 3],
                [3],
            ],
        },
        times="-ints",
        ids="[0, 1, 1, 2]",
    ),
]
