"""Advice from `_io/` and `_feed/`."""

from .entry import ROWS, Advice

ARROW = "__import__('pyarrow')"
BCSR = "__import__('jax.experimental.sparse').experimental.sparse.BCSR"
MESH = "jax.make_mesh((1,), ('d',))"
DENSE = "np.float32([[100, 0], [0, 0], [1, 2], [0, 3]])"

ADVICE = [
    # arrow.py, awkward.py and columns.py
    Advice(
        "Ragged.from_arrow(series)",
        {"`Ragged.from_rows`(series)": [[[100, 10]], [[1, 20], [2, 30]]]},
        series="__import__('pandas').Series([np.asarray(pairs[0]), np.asarray(pairs[2])])",
    ),
    Advice(
        "Ragged.from_arrow(ROWS)",
        {
            "`Ragged.from_rows`(ROWS)": ROWS,
            "Ragged.from_arrow(`pyarrow.parquet.read_table`(file))['x']": ROWS,
        },
        pyarrow="__import__('pyarrow.parquet')",
        file="__import__('io').BytesIO()",
        _="pyarrow.parquet.write_table(pyarrow.table({'x': ROWS}), file)",
    ),
    Advice(
        "Ragged.from_awkward(ROWS)",
        {"`Ragged.from_rows`(ROWS)": ROWS, "`Ragged.from_arrow`(pa.array(ROWS))": ROWS},
        pa=ARROW,
    ),
    Advice(
        "Ragged.from_arrow(x)",
        {"Ragged.from_arrow(x, `nulls='empty'`)": ROWS},
        x=ARROW + ".array([[100], None, [1, 2], [3]])",
    ),
    Advice(
        "r.to_arrow()",
        {
            "`r.astype`(float).to_arrow().to_pylist()": ROWS,
            "`r.map`(jnp.float32).to_arrow().to_pylist()": ROWS,
        },
        r="r.astype(jnp.bfloat16)",
    ),
    # csr.py
    Advice(
        "Ragged.from_csr(matrices)",
        {"`jax.vmap`(lambda m: Ragged.from_csr(m)['value'])(matrices)": [ROWS, ROWS]},
        parts="[np.stack([x, x]) for x in (flat, np.int32([0, 0, 1, 1]), r.offsets)]",
        matrices=BCSR + "(parts, shape=(2, 4, 2))",
    ),
    Advice("Ragged.from_csr(x)", {"`Ragged.from_padded`(x, `mask`=x != 0)": ROWS}, x=DENSE),
    Advice(
        "r.to_csr(2)",
        {
            "`ragged.zip(column=`r.with_values(r.positions)`, value=`r).to_csr(2).toarray()": [
                [100, 0],
                [0, 0],
                [1, 2],
                [3, 0],
            ]
        },
    ),
    # lists.py
    Advice("Ragged.from_rows(flat)", {"`Ragged.from_lengths`(flat, lengths)": ROWS}),
    Advice("Ragged.from_rows([{}])", {"Ragged.from_rows([`[]`])": [[]]}),
    Advice(
        "Ragged.from_rows({'a': ROWS})",
        {"`ragged.zip`(a=Ragged.from_rows(ROWS))": dict(a=ROWS)},
    ),
    Advice(
        "r.flatten().sum()",
        {"`r.to_padded(width)`[0].sum()": 106, "`r.values`.sum(where=`r.valid`)": 106},
        width="2",
        traced="r",
    ),
    # batches.py, budgets.py and source.py
    Advice(
        "read(r, key=seed)",
        {"sorted(read(r, key=`jax.random.key(seed)`))": sorted(ROWS), "read(r, key=`None`)": ROWS},
        read="lambda r, key: next(ragged.batches(r, num_rows=4, capacity=6, key=key))[0].to_list()",
        seed="0",
    ),
    Advice(
        "read(source)",
        {
            "read(`map(Ragged.from_arrow, source)`)": ROWS,
            "read(`dict(x=r, y=labels)`)['y']": [10, 20, 30, 40],
        },
        labels="per_row",
        read="lambda source: next(ragged.batches(source, num_rows=4, capacity=6))[0]",
        source="[ints[:2].to_arrow(), ints[2:].to_arrow()]",
    ),
    Advice(
        "list(ragged.batches(r, num_rows=1, capacity=0))",
        {"[x.to_list()[0] for x, _ in ragged.batches(r, num_rows=1, `capacity=2`)]": ROWS},
    ),
    Advice(
        "read([r, other])",
        {
            "read([`r.astype`(float), other])": ROWS * 2,
            "read([`r.map`(jnp.float32), other])": ROWS * 2,
        },
        read="lambda source: next(ragged.batches(source, num_rows=8, capacity=8))[0]",
        other="r",
        r="ints",
    ),
    Advice(
        "read(lengths)",
        {"next(read(`Ragged.from_rows`(ROWS)))[0]['x']": ROWS},
        read="lambda x: ragged.batches({'x': x}, num_rows=4, capacity=6)",
    ),
    Advice(
        "ragged.batches(r, num_rows=6, capacity=6, plan=plan)",
        {"next(ragged.batches(r, `num_rows=4`, capacity=6, plan=plan))[0]": ROWS},
        plan="ragged.plan_buckets(lengths)",
    ),
    Advice(
        "read(Ragged.from_rows(rows))",
        {"read(`Ragged.from_rows(rows, dtype=int)`)": ROWS},
        rows="[[]] * 5000",
        items="lambda x: [dict(x=x, y=np.zeros(5000, 'i4')), dict(x=ints, y=lengths)]",
        read="lambda x: list(ragged.batches(items(x), num_rows=2500, capacity=6))[-1][0]['x'][:4]",
    ),
    # shard.py
    Advice(
        "ragged.shard(data, mesh, 'd')",
        {
            "(lambda batches: `jax.tree.map(lambda *xs: jnp.stack(xs), *batches)`['x'])"
            "([x for x, _ in `ragged.batches`(data, num_rows=2, capacity=4)])": [ROWS[:2], ROWS[2:]]
        },
        data="dict(x=r, y=per_row)",
        mesh=MESH,
    ),
    Advice(
        "ragged.shard(r, mesh, 'd', capacity=1)",
        {"sorted(ragged.shard(r, mesh, 'd', `capacity=4`)[0].to_list()[0])": sorted(ROWS)},
        mesh=MESH,
    ),
    Advice(
        "ragged.shard(r, None, 'd')",
        {
            "sorted(ragged.shard(r, `jax.make_mesh`((1,), ('d',)), 'd')[0].to_list()[0])": sorted(
                ROWS
            )
        },
    ),
]
