"""Advice from `_core/` and `_kernels/`."""

from .entry import ROWS, SUMS, Advice

DOUBLED = [[200], [], [2, 4], [6]]
SLOTS = [[5], [], [6, 7], [8]]

ADVICE = [
    # keys.py
    Advice(
        "r.map(keep, key=seed)",
        {"r.map(keep, key=`jax.random.key(seed)`)": ROWS},
        keep="lambda x, key: x * jax.random.bernoulli(key, 1.0).astype(x.dtype)",
        seed="0",
    ),
    # arguments.py
    Advice(
        "r.take_rows(x)",
        {
            "r.take_rows(`x.flatten()`)": [[1, 2], [3]],
            "x.with_values(`x.values`)": [[2], [3]],
            "`ragged.zip`(a=x, b=x)['b']": [[2], [3]],
        },
        x="Ragged.from_rows([[2], [3]], capacity=4)",
    ),
    Advice(
        "Ragged.from_padded(x)",
        {
            "Ragged.from_padded(x`.filled(value)`)": [[100, 0], [1, 2]],
            "`Ragged.from_padded(x.data, mask=~x.mask)`": [[100], [1, 2]],
        },
        x="np.ma.masked_equal([[100, -1], [1, 2]], -1)",
        value="0",
    ),
    Advice(
        "Ragged.from_lengths(x, [2])",
        {"Ragged.from_lengths(x`.fillna(value)`, [2])": [[100, 0]]},
        x="__import__('pandas').Series([100, None], dtype='Int64')",
        value="0",
    ),
    Advice(
        "Ragged.from_lengths(x, [2])",
        {"Ragged.from_lengths(x`.fill_null(value)`, [2])": [[100, 0]]},
        x="__import__('polars').Series([100, None])",
        value="0",
    ),
    Advice(
        "Ragged.from_lengths(x, [2])",
        {
            "Ragged.from_lengths(x`.astype(np.float32)`, [2])": [[20000000, 20000004]],
            "Ragged.from_lengths(x`.astype(`int), [2])": [[20000001, 20000003]],
        },
        x="np.array([20000001.0, 20000003.0])",
    ),
    Advice(
        "Ragged.from_lengths(x, [2])",
        {
            "Ragged.from_lengths(x`.astype(float)`, [2])": [[100, 1]],
            "Ragged.from_lengths(x`.astype(int)`, [2])": [[100, 1]],
        },
        x="np.array([100, 1], object)",
    ),
    Advice(
        "ragged.concat([big, Ragged.from_rows([[]])])",
        {
            "ragged.concat([big, `Ragged.from_rows([[]], dtype=int)`])": [[20000001], []],
            "ragged.concat([big, Ragged.from_rows([[]])`.astype`(int)])": [[20000001], []],
        },
        big="Ragged.from_rows([[20000001]])",
    ),
    Advice(
        "Ragged.from_rows([[300]], dtype='uint8')",
        {
            "Ragged.from_rows([[300]], `dtype=`'int16')": [[300]],
            "Ragged.from_rows([[300]])`.astype`('uint8')": [[44]],
        },
    ),
    Advice(
        "ints.astype('int8') + 300",
        {"ints.astype('int8')`.astype(float)` + 300": [[400], [], [301, 302], [303]]},
    ),
    Advice(
        "Ragged.from_padded(padded, mask)",
        {"`Ragged.from_padded(padded, mask=mask)`": ROWS},
        padded="r.to_padded()[0]",
        mask="r.to_padded()[1]",
    ),
    Advice(
        "ragged.zip(a=r, b=-r).to_arrow(fields='a')",
        {"len(ragged.zip(a=r, b=-r).to_arrow(`fields=['a']`).type.value_type)": 1},
    ),
    Advice("Ragged.from_lengths(ROWS, lengths)", {"`Ragged.from_rows`(ROWS)": ROWS}),
    Advice("Ragged.from_rows([[100], None])", {"Ragged.from_rows([[100], `[]`])": [[100], []]}),
    Advice(
        "Ragged.from_lengths([flat, flat], [2])",
        {
            "Ragged.from_lengths(`jnp.stack`([flat, flat]), [2])": [[[100, 1, 2, 3]] * 2],
            "Ragged.from_lengths(`np.stack`([host, host]), [2])": [[[100, 1, 2, 3]] * 2],
            "`Ragged.from_rows`([flat, flat])": [[100, 1, 2, 3]] * 2,
        },
        host="flat",
        traced="flat",
    ),
    Advice(
        "Ragged.from_lengths((flat[:1], flat[1:]), [1, 3])",
        {"`Ragged.from_rows`((flat[:1], flat[1:]))": [[100], [1, 2, 3]]},
    ),
    Advice(
        "r.map(jnp.add, x)",
        {
            "r.map(jnp.add, `r.with_values(x)`)": [[105], [], [7, 9], [11]],
            "r.map(jnp.add, `ragged.take(x, order)`)": [[108], [], [8, 8], [8]],
        },
        x="per_slot",
    ),
    Advice(
        "Ragged.from_lengths(flat, n)",
        {"Ragged.from_lengths(flat, n`.astype(int)`)": ROWS},
        n="lengths * 1.0",
    ),
    Advice(
        "Ragged.from_lengths(x, n)",
        {"`jax.vmap`(Ragged.from_lengths)(x, n)": [ROWS, [[100], [1, 2], [], [3]]]},
        x="np.stack([flat, flat])",
        n="np.stack([lengths, lengths[::-1]])",
    ),
    Advice("ints.first(fill=0.5)", {"ints`.astype(float)`.first(fill=0.5)": [100, 0.5, 1, 3]}),
    # base.py
    Advice(
        "gradient.sum()",
        {"`original.with_values(gradient.values)`": [[1], [], [1, 1], [1]]},
        original="r",
        gradient="eqx.filter_grad(lambda r: r.sum(axis=None))(r)",
    ),
    Advice(
        "jax.vmap(Ragged.sum)(Ragged.from_rows(ROWS, capacity=5))",
        {
            "jax.vmap(Ragged.sum)(`ragged.stack([`r, r]))": [SUMS, SUMS],
            "`r.map(f)`": DOUBLED,
            "jax.vmap(lambda r: r.sum(), `in_axes=None`, axis_size=2)(r)": [SUMS, SUMS],
        },
        f="lambda x: 2 * x",
    ),
    Advice(
        "new.sum()",
        {"`original.with_values(new.values)`": DOUBLED},
        original="r",
        new="jax.tree.map(lambda x: 2 * x.astype(float), r)",
    ),
    Advice(
        "stack.sum()",
        {
            "`jax.vmap`(Ragged.sum)(stack)": [SUMS, SUMS],
            "`ragged.unstack`(stack)[1].sum()": SUMS,
        },
        stack="ragged.stack([r, r])",
    ),
    Advice(
        "ragged.zip(a=r, b=flat)",
        {
            "ragged.zip(a=r, b=`Ragged.from_rows`(ROWS))['b']": ROWS,
            "ragged.zip(a=r, b=`Ragged.from_lengths`(flat, lengths))['b']": ROWS,
            "ragged.zip(a=r, b=`r.with_values`(per_slot))['b']": SLOTS,
        },
    ),
    Advice("ragged.concat(r)", {"ragged.`concat([a, b])`": ROWS + ROWS}, a="r", b="r"),
    Advice(
        "ragged.concat([r, ragged.zip(a=r)])",
        {
            "ragged.concat([`ragged.zip`(a=r), ragged.zip(a=r)])['a']": ROWS + ROWS,
            "ragged.concat([r, (lambda r: `r['name']`)(ragged.zip(name=r))])": ROWS + ROWS,
        },
    ),
    Advice(
        "ragged.concat([r, r[..., None]])",
        {"ragged.concat([`r.map`(lambda x: x[None]), r[..., None]])[..., 0]": ROWS + ROWS},
    ),
    # construct.py
    Advice(
        "Ragged(pairs.values, np.stack([r.offsets] * 2))",
        {"`ragged.stack`([Ragged(pairs.values, r.offsets)] * 2).lengths": [[1, 0, 2, 1]] * 2},
    ),
    Advice(
        "r.with_values(per_row)",
        {
            "r.`with_capacity`(4).with_values(per_row)": [[10], [], [20, 30], [40]],
            "`r.broadcast`(per_row)": [[10], [], [30, 30], [40]],
        },
    ),
    # dtypes.py and fields.py
    Advice(
        "r.sum()",
        {"`r.map`(jax.random.key_data).sum()[:, 1]": SUMS},
        r="ints.map(jax.random.key)",
    ),
    Advice(
        "r.max()",
        {
            "`abs(r)`.max(initial=0)": [100, 0, 2, 3],
            "`r.map(jnp.real)`.max(initial=-200)": [-100, -200, -1, -3],
        },
        r="(-r).astype(complex)",
    ),
    Advice(
        "r * 2",
        {"`r['name']` * 2": DOUBLED, "`r.map`(lambda x: x['name'] + x['other'])": DOUBLED},
        r="ragged.zip(name=r, other=r)",
    ),
    # layout.py
    Advice(
        "r + other",
        {
            "r + `other.sum(keepdims=True)`": [[111], [], [8, 9], [11]],
            "np.add(*`ragged.cartesian(r, other)`)": [[105, 106], [], [8, 9], [11]],
            "`ragged.concat([r, other], axis=1)`": [[100, 5, 6], [], [1, 2, 7], [3, 8]],
            "r + `r.with_values`(other.values)": [[105], [], [7, 9], [11]],
        },
        other="Ragged(per_slot, [0, 2, 2, 3, 4])",
    ),
    # offsets.py
    Advice(
        "Ragged.from_offsets(flat, [])",
        {"Ragged.from_offsets(flat[:0], `[0]`)": []},
    ),
    Advice("Ragged.from_offsets(flat, lengths)", {"`Ragged.from_lengths`(flat, lengths)": ROWS}),
    Advice(
        "Ragged.from_offsets(values, offsets)",
        {"Ragged.from_offsets(`values[1:3]`, `offsets - 1`)": [[], [1, 2]]},
        values="flat",
        offsets="np.array([1, 1, 3])",
    ),
    Advice(
        "Ragged.from_offsets(flat, [0, 3, 1])",
        {"`Ragged.from_lengths`(flat, [0, 3, 1])": [[], [100, 1, 2], [3]]},
    ),
    Advice("Ragged.from_rows(ROWS, capacity=1)", {"Ragged.from_rows(ROWS, `capacity=4`)": ROWS}),
    Advice(
        "Ragged.from_lengths(per_slot, lengths)",
        {"Ragged.from_lengths(per_slot, lengths, `capacity=6`)": SLOTS},
        traced="lengths",
    ),
    # refusals.py
    Advice(
        "bool(r)",
        {"bool(`r.any(axis=None)`)": True, "bool(`r.all(axis=None)`)": False},
        r="r > 2",
    ),
    Advice(
        "np.asarray(r)",
        {
            "`r.to_padded()`[0]": [[100, 0], [0, 0], [1, 2], [3, 0]],
            "`r.flatten()`": [100, 1, 2, 3],
            "(lambda order: `ragged.ungroup(r, order)`)(order.with_capacity(4))": [3, 2, 1, 100],
            "`r.to_list()`": ROWS,
            "`np.exp(r)` > 10": [[1], [], [0, 0], [1]],
            "`r.map(jnp.exp)` > 10": [[1], [], [0, 0], [1]],
            "`ragged.take(table, r)`": DOUBLED,
        },
        r="ints",
        table="2 * np.arange(101)",
    ),
    Advice(
        "r.__setitem__(mask, value)",
        {"`ragged.where(mask, value, r)`": [[0], [], [1, 2], [0]]},
        mask="r > 2",
        value="0",
    ),
    *(
        Advice(
            f"r.__setitem__({name!r}, value)",
            {f"`r.with_fields({argument})`[{name!r}]": DOUBLED},
            value="2 * r",
            r="ragged.zip(pt=r)",
        )
        for name, argument in [("e", "e=value"), ("p t", "**{'p t': value}")]
    ),
    Advice("r.pt", {"`r['pt']`": ROWS}, r="ragged.zip(pt=r)"),
    Advice(
        "r.T",
        {
            "`r.by_position()`[..., 0, 0]": [[100, 1, 3], [2]],
            "`r.map(jnp.transpose)`[0]": [[[100, 10]]],
        },
        r="pairs[..., None]",
    ),
    # records.py, result_size.py and stack.py
    Advice("ragged.zip()", {"`ragged.zip(pt=a, eta=b)`['eta']": DOUBLED}, a="r", b="2 * r"),
    Advice("r['name']", {"`ragged.zip(name=r)`['name']": ROWS}),
    Advice(
        "ragged.zip(a=r).with_fields(b=x)",
        {
            "ragged.zip(a=r).with_fields(b=`r.broadcast(x)`)['b']": [[10], [], [30, 30], [40]],
            "ragged.zip(a=r).with_fields(b=`ragged.take(x, order)`)['b']": [
                [40],
                [],
                [30, 20],
                [10],
            ],
            "(lambda x: ragged.zip(a=r).with_fields(b=`r.with_values(x)`))(per_slot)['b']": SLOTS,
        },
        x="per_row",
    ),
    Advice("r.take_rows([2, 3])", {"r.take_rows([2, 3], `capacity=`6)": [[1, 2], [3]]}, traced="r"),
    Advice(
        "r.take_rows([2, 2], capacity=1)", {"r.take_rows([2, 2], `capacity=4`)": [[1, 2], [1, 2]]}
    ),
    Advice(
        "ragged.stack([r, r[:1]])",
        {"ragged.stack([r, r[:1]], `num_rows=4`)": [ROWS, [[100], [], [], []]]},
    ),
    Advice("ragged.stack([r], num_rows=1)", {"ragged.stack([r], `num_rows=4`)": [ROWS]}),
    Advice("ragged.unstack(r)", {"`list(r)`": ROWS}),
    # _kernels/rules/check.py
    Advice(
        "export().call(r)",
        {"`ragged.options(checks=False)`(export)().call(r)[0]": [[100, 0], [0, 0], [1, 2], [3, 0]]},
        export="lambda: jax.export.export(jax.jit(lambda r: r.to_padded(2)))(r)",
    ),
]
