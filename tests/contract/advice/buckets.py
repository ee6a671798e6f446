"""Advice from `_buckets/`."""

from .entry import ROWS, SUMS, Advice

PLAN = "ragged.plan_buckets(lengths)"
# Runs a function of a replicated array, and of the device's own Ragged, in shard_map.
SHARDED = """lambda f: jax.jit(jax.shard_map(
    lambda x, stack: f(x, ragged.unstack(stack)[0])[None],
    mesh=jax.make_mesh((1,), ("d",), (jax.sharding.AxisType.Auto,)),
    in_specs=(jax.P(), jax.P("d")),
    out_specs=jax.P("d"),
))(np.float32(2), ragged.stack([r]))[0]"""

ADVICE = [
    Advice(
        "r.map_rows(jnp.sum)", {"r.map_rows(`lambda row, mask: jnp.sum(row, where=mask)`)": SUMS}
    ),
    # by_max_length.py
    Advice(
        "r.map_rows(f, max_length=2)",
        {"r.map_rows(f, `plan=`ragged.BucketPlan((2,), (4,)))": [100, 0, 2, 3]},
        f="lambda row, mask: jax.lax.top_k(row, 2)[0][0]",
        traced="r",
    ),
    Advice(
        "sharded(lambda x, r: r.map_rows(scaled(x), max_length=2))",
        {
            "sharded(lambda x, r: r.map_rows(scaled(x), `plan=`plan))": [200, 0, 6, 6],
            "sharded(lambda x, r: r.map_rows("
            "scaled(`jax.lax.pcast(x, ('d',), to='varying')`), max_length=2))": [200, 0, 6, 6],
        },
        plan=PLAN,
        sharded=SHARDED,
        times="jax.custom_jvp(jnp.multiply)",
        _="times.defjvp(lambda xs, ts: jax.jvp(jnp.multiply, xs, ts))",
        scaled="lambda x: lambda row, mask: times(x, row_sum(row, mask))",
    ),
    # map_rows.py
    Advice("r.map_rows(row_sum, max_length=1)", {"r.map_rows(row_sum, `max_length=2`)": SUMS}),
    Advice(
        "r.map_rows(row_sum)",
        {
            "r.map_rows(row_sum, `plan=ragged.plan_buckets(lengths)`)": SUMS,
            "r.map_rows(row_sum, `max_length=`2)": SUMS,
        },
        traced="r",
    ),
    Advice(
        "r.map_rows(f, plan=plan)",
        {"r.`transform_rows`(f, plan=plan)": [[100], [], [1, 3], [3]]},
        f="lambda row, mask: row.cumsum()",
        plan=PLAN,
    ),
    Advice("r.transform_rows(row_sum)", {"r.`map_rows`(row_sum)": SUMS}),
    # plan.py
    Advice(
        "ragged.plan_buckets(r)",
        {"r.map_rows(row_sum, plan=ragged.plan_buckets(`r.lengths`))": SUMS},
    ),
    Advice(
        "r.map_rows(row_sum, plan=ragged.plan_buckets(r.lengths))",
        {"r.map_rows(row_sum, `max_length=`2)": SUMS},
        traced="r",
    ),
    Advice(
        "r.map_rows(row_sum, plan=2)",
        {"r.map_rows(row_sum, plan=`ragged.plan_buckets(r.lengths)`)": SUMS},
    ),
    *(
        Advice(
            f"r.map_rows(row_sum, plan=ragged.plan_buckets({seen}))",
            {f"r.map_rows(row_sum, plan=ragged.`plan_buckets`([{seen}, lengths]))": SUMS},
        )
        for seen in ([2], [1, 1, 1, 1])
    ),
    Advice(
        "r.map_rows(row_sum, plan=ragged.plan_buckets([1, 1, 2]))",
        {"r.map_rows(row_sum, plan=ragged.plan_buckets([1, 1, 2], `slack`=0.5))": SUMS},
    ),
    # view.py
    Advice(
        "views.to_ragged()",
        {"`jax.vmap`(ragged.Bucketed.`to_ragged`)(views)": [ROWS, ROWS]},
        views="jax.tree.map(lambda x: np.stack([x, x]), r.bucketed())",
    ),
    Advice(
        "eqx.tree_at(lambda v: v.buckets[0].values, r.bucketed(), replace_fn=jnp.sum).to_ragged()",
        {"r.`map_rows`(row_sum)": SUMS},
    ),
    Advice(
        "r.bucketed()",
        {"r.bucketed(`plan=ragged.plan_buckets(lengths)`).to_ragged()": ROWS},
        traced="r",
    ),
]
