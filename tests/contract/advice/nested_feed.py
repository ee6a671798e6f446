"""Advice about batching, sharding and padding rows of rows."""

from .data import MESH
from .entry import ROWS, Advice

NESTED = "Ragged.from_lengths(r, [1, 3])"
LISTS = [ROWS[:1], ROWS[1:]]
PADDED = [[[100, 0], [0, 0], [0, 0]], [[0, 0], [1, 2], [3, 0]]]
READ = (
    "lambda capacity: [row for x, _ in ragged.batches(nested, num_rows=1, capacity=capacity) "
    "for row in x.to_list()]"
)

ADVICE = [
    # budgets.py
    Advice("read(3)", {"read(`capacity=(3, 3)`)": LISTS}, nested=NESTED, read=READ),
    Advice("read((4, 2))", {"read(`capacity=(4, 3)`)": LISTS}, nested=NESTED, read=READ),
    # shard.py
    Advice(
        "ragged.shard(nested, mesh, 'd', capacity=(None, 1))",
        {"ragged.shard(nested, mesh, 'd', `capacity=(None, 4)`)[0]": [LISTS]},
        nested=NESTED,
        mesh=MESH,
    ),
    # padded.py
    Advice(
        "nested.to_padded(3)",
        {"nested.to_padded(`width=`(3, 2))[0]": PADDED},
        nested=NESTED,
        traced="nested",
    ),
    Advice(
        "nested.to_padded((3, 1))",
        {
            "nested.to_padded(`width=(3, 2)`)[0]": PADDED,
            "nested.to_padded((3, 1), `truncate=True`)[0][..., 0]": [[100, 0, 0], [0, 1, 3]],
        },
        nested=NESTED,
    ),
    # from_padded.py
    Advice(
        "Ragged.from_padded(padded, mask=mask)",
        {"`jax.tree.map(lambda x, m: Ragged.from_padded(x, mask=m), padded, mask)`['x']": ROWS},
        padded="dict(x=r.to_padded()[0])",
        mask="dict(x=r.to_padded()[1])",
    ),
]
