"""Building nested rows, their sizes and records, and how they meet JAX."""

import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import ragged
from ragged import Ragged

from ..harness import raises_at_run_time
from .rows import assert_lists, assert_padding_is_empty, lists_of, nested_with_nan

ROWS = [[[1, 2]], [], [[], [3], [4, 5, 9]]]


@pytest.fixture
def r():
    numbers = [1, 2, 3, 4, 5, 9]
    return nested_with_nan([[1, 0, 3], [2, 0, 1, 3, 2]], 9, draw=lambda _: numbers)


@pytest.fixture
def jets(r):
    return ragged.zip(pt=r.sum(2), parts=r)


def test_sizes(r):
    assert (r.shape, r.ndim, r.dtype) == ((3, None, None), 3, np.float32)
    assert (len(r), r.capacity, r.total, r.values.capacity) == (3, 5, 4, 9)
    assert r[..., None].shape == (3, None, None, 1) and r.lengths.tolist() == [1, 0, 3]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_each_constructor_empties_the_rows_in_the_padding(wrap):
    inner = Ragged.from_lengths(Ragged.from_rows([[1], [2, 3], [4]]), [1, 1, 1])

    def build(inner, lengths, offsets):
        outer = Ragged(jnp.zeros(3), offsets)
        return [
            Ragged(inner, offsets),
            Ragged.from_lengths(inner, lengths, capacity=3),
            Ragged.from_offsets(inner, offsets, capacity=(5, 4, 3)),
            Ragged.from_row_ids(inner, lengths[0] * jnp.array([1, 1, -1]) // 2 - 1, 1),
            outer.with_values(inner),
            outer.with_values({"x": inner})["x"],
        ]

    for out in wrap(build)(inner, jnp.array([2]), jnp.int32([0, 2])):
        assert lists_of(out) == [[[[1]], [[2, 3]]]]
        assert_padding_is_empty(out)


def test_the_constructor_takes_a_stack(r):
    inner, offsets = jax.tree.map(lambda x: jnp.stack([x, x]), r.values), [[0, 1], [0, 3]]
    totals = jax.vmap(lambda member: member.values.sum().sum())(Ragged(inner, offsets))
    assert totals.tolist() == [3, 6]


def test_a_capacity_per_level(r, jets):
    assert [r.with_capacity(n).values.capacity for n in (4, (4, 6), (None, 11))] == [9, 6, 11]
    assert lists_of(jets.with_capacity((8, 6))) == lists_of(jets)
    with pytest.raises(ValueError, match="axis 2 hold 6 elements, but their capacity is 5"):
        r.with_capacity((4, 5))
    with pytest.raises(ValueError, match="number of ragged axes is 2"):
        r.with_capacity((4, 6, 8))
    assert lists_of(r.with_capacity((4, 7)) + r) == lists_of(2 * r)


def test_repeated_inner_rows_are_counted_where_they_are_concrete(r):
    twice = [ROWS[2], ROWS[2], ROWS[2]]
    assert lists_of(r[[2, 2, -1]]) == twice and r[[2, 2, 2]].values.capacity == 12
    closed = jax.jit(lambda scale: (scale * r).take_rows([2, 2, 2]))(1.0)
    assert lists_of(closed) == twice and closed.values.capacity == 12
    slope = jax.grad(lambda scale: (scale * r).combinations(2)[1].sum(None))(1.0)
    assert slope == 3 + 18 + 18


def test_traced_inner_rows_keep_their_capacity_or_ask_for_one(r):
    deeper = Ragged.from_lengths(r, [3]), Ragged.from_rows([[[], [], [2, 2, 2, 2]]], levels=2)
    raises_at_run_time("axis 3 hold 12 elements", lambda r, i: r[i], *deeper)
    assert jax.jit(lambda r: r.take_rows([2, 2], capacity=6))(r).values.capacity == 9
    message = "axis 2 hold 12 elements, but their capacity is 9"
    raises_at_run_time(message, lambda r: r.take_rows([2, 2, 2], capacity=9), r)
    raises_at_run_time(message, lambda r, i: r[i], r, Ragged.from_rows([[], [], [2, 2, 2, 2]]))
    with pytest.raises(ValueError, match="cannot size axis 2"):
        jax.jit(lambda r: r.combinations(2, capacity=9))(r)
    with pytest.raises(ValueError, match="cannot size axis 3"):
        jax.jit(lambda r: ragged.cartesian(r, r, nested=True, capacity=10))(r)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("wrap", [jax.jit, pytest.param(lambda f: f, marks=pytest.mark.sweep)])
def test_closed_over_rows_work_in_shard_map(r, kind, wrap):
    def local(scale):
        return (r[:, ::-1].take_rows([2, 2]) * scale[0]).sum(2).first()[None]

    mesh = jax.make_mesh((2,), ("d",), (kind,))
    f = wrap(jax.shard_map(local, mesh=mesh, in_specs=P("d"), out_specs=P("d")))
    with jax.set_mesh(mesh):
        assert f(jax.device_put(np.float32([1, 2]), P("d"))).tolist() == [[18, 18], [36, 36]]


def test_a_position_is_checked_on_an_explicit_mesh(r):
    full = r[r.count(2) > 0]
    stack = ragged.stack([full, 2 * full])
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (AxisType.Explicit,))):
        firsts = jax.jit(jax.vmap(lambda r: r[:, :, 0].sum()))(jax.device_put(stack, P("d")))
    assert firsts.tolist() == [[1, 0, 7], [2, 0, 14]]


def test_rows_that_a_rebuilt_pytree_leaves_in_the_padding_never_raise(r):
    first_only = eqx.tree_at(lambda r: r.offsets, r, jnp.int32([0, 1, 1, 1]))
    assert lists_of(first_only.with_capacity((None, 2))) == [[[1, 2]], [], []]
    sums = ragged.gather_sum(np.float32([0, 10, 20]), first_only.astype(int))
    assert lists_of(sums) == [[30], [], []]


def test_arrays_with_no_inner_rows_keep_their_type():
    for levels, shape in (2, (2, None, None, 4)), (3, (2, None, None, None)):
        empty = Ragged.from_rows(np.ones((2, 0, 3, 4), "int8"), levels=levels)
        assert (empty.shape, empty.dtype, lists_of(empty)) == (shape, np.int8, [[], []])


def test_one_row_and_iteration(r, jets):
    assert [lists_of(row) for row in r] == ROWS and lists_of(r[-1]) == ROWS[2]
    assert (r[2, 2].tolist(), r[2, 2, -1], r[2, 1:, 0].tolist()) == ([4, 5, 9], 9, [3, 4])
    assert lists_of(jets[2, 1:]) == [{"pt": 3, "parts": [3]}, {"pt": 18, "parts": [4, 5, 9]}]
    assert lists_of(r.flatten()) == [[1, 2], [], [3], [4, 5, 9]]
    assert r.flatten(axis=None).tolist() == [1, 2, 3, 4, 5, 9]
    with pytest.raises(IndexError, match="Position 3 is out of range"):
        r[2, 2, 3]


def test_only_real_rows_can_lack_a_position(r):
    full = r[r.count(2) > 0]
    assert lists_of(full.first(axis=2)) == [[1], [], [3, 4]]
    assert lists_of(full.pick(np.array([1, 7, 0]), axis=2)) == [[2], [], [3, 4]]
    with pytest.raises(IndexError, match="row 1, which has length 0") as error:
        r.last(axis=2)
    assert "about axis 2" in error.value.__notes__[0]
    raises_at_run_time("row 1, which has length 0", lambda r: r[:, :, 0], r)


def test_a_missing_inner_row_is_empty(r, jets):
    none = {"pt": -1, "parts": []}
    for fill in -1, none:
        assert lists_of(jets.last(fill=fill))[1] == none
    positions = Ragged.from_rows([[-1, 0], [0], []])
    assert lists_of(r.pick(positions, fill=[], axis=1)) == [[[], [1, 2]], [[]], []]
    with pytest.raises(IndexError, match="row 1, which has length 0"):
        r.first()


def test_records_sit_at_the_deepest_shared_level(r, jets):
    both = ragged.zip(a=r, b=r)
    assert isinstance(both.values, Ragged) and both.fields == ["a", "b"] and "a" in both
    assert isinstance(jets.values, dict) and jets["parts"].shape == (3, None, None)
    assert lists_of(both.split_fields()["b"]) == ROWS
    assert lists_of(both.with_fields(c=jets["pt"][:, :, None])["c"])[2] == [[], [3], [18] * 3]
    assert lists_of(jets.with_fields(hard=r[r > 4])["hard"]) == [[[]], [], [[], [], [5, 9]]]
    assert jets.count().tolist() == [1, 0, 3] and both.count(None) == 6
    assert jets.astype(int)["parts"].dtype == jets.astype(int)["pt"].dtype == jnp.array(0).dtype
    with pytest.raises(ValueError, match="row 0 has length 2 in one and 0 in another"):
        ragged.zip(a=r, b=r[r > 4])


def test_fields_with_their_own_inner_rows_reduce_one_by_one(r, jets):
    record = jets.with_fields(hard=r[r > 4])[["parts", "hard"]]
    assert lists_of(record.max((1, 2), initial={"parts": 0, "hard": -1})) == [
        {"parts": 2, "hard": -1},
        {"parts": 0, "hard": -1},
        {"parts": 9, "hard": 9},
    ]
    assert lists_of(record.cumsum(2)["hard"])[2] == [[], [], [5, 14]]
    assert lists_of(ragged.concat([record, record], 2)["hard"])[2] == [[], [], [5, 9, 5, 9]]


def test_fields_with_their_own_inner_rows_take_a_fill_each(r, jets):
    record, fill = jets.with_fields(hard=r[r > 4])[["parts", "hard"]], {"parts": 0, "hard": -1}
    firsts = record.first(axis=2, fill=fill)
    assert firsts.to_list()[2] == {"parts": [0, 3, 4], "hard": [-1, -1, 5]}
    assert record.last(axis=2, fill=fill)["hard"].to_list() == [[-1], [], [-1, -1, 9]]


def test_concat_needs_records_at_one_level(r, jets):
    outer = jets.with_fields(hard=r)[["parts", "hard"]]
    for other, shown in (r, r"\[\[\*\]\]"), (ragged.zip(parts=r, hard=r), r"\[\[\{'hard'"):
        with pytest.raises(ValueError, match=rf"item 1 has .*'hard': \[.* item 2 has .*{shown}"):
            ragged.concat([0, outer, other], 2)


def test_concat_names_the_axes_of_three_levels(r):
    deep = Ragged.from_lengths(r, [3])
    with pytest.raises(TypeError, match=r"(?s)On axis 2, .* pass axis=3"):
        ragged.concat([deep, 0], 2)
    with pytest.raises(TypeError, match=r"x\[:, :, :, None\]"):
        ragged.concat([deep, deep.sum(3)], 3)
    assert lists_of(ragged.concat([deep, deep.sum(3)[:, :, :, None]], 3))[0][0] == [[1, 2, 3]]


def test_a_negative_axis_of_count_starts_from_the_features_of_a_record(r):
    record = ragged.zip(a=r[..., None])
    assert lists_of(record.count(-2)) == [[2], [], [0, 1, 3]]
    assert record.count((-3, -2)).tolist() == record.flatten(2).count(-2).tolist() == [2, 0, 4]
    for rows in record, record.flatten(2):
        with pytest.raises(ValueError, match="axis=-1 lies inside its fields"):
            rows.count(-1)


def test_a_record_broadcasts_against_a_deeper_condition(r):
    record = ragged.zip(total=r.sum(2), both=r.sum(2)[..., None] * np.float32([1, -1]))
    chosen = ragged.where(r > 4, record[:, :, None], 0)
    assert lists_of(chosen["total"])[2] == [[], [0], [0, 18, 18]]
    assert lists_of(chosen["both"])[2][2] == [[0, 0], [18, -18], [18, -18]]


def test_the_padding_of_a_value_per_inner_row_need_not_fit(r):
    ints, own = r.astype("int32"), r.sum(2).with_values(np.uint32([1, 0, 0, 2, 2**32 - 1]))
    assert lists_of(ints.pick(own, axis=2, fill=0)) == [[2], [], [0, 3, 9]]
    with jax.numpy_dtype_promotion("standard"):
        assert lists_of(ragged.concat([ints, own[:, :, None]], 2))[0] == [[1, 2, 1]]


def test_keepdims_and_feature_axes(r):
    pairs = r[..., None] * np.float32([1, 10])
    assert pairs.sum((1, 2), keepdims=True).shape == (3, 1, 1, 2)
    assert pairs.sum(None, keepdims=True).shape == (1, 1, 1, 1)
    assert pairs.sum((2, 3), keepdims=True).shape == (3, None, 1, 1)
    assert pairs.sum((0, 1, 2)).tolist() == [24, 240] and pairs.count((0, 1)) == 4
    assert_lists(pairs.mean(-1), lists_of(5.5 * r))
    assert r.quantile([0, 1], (1, 2), fill=0).tolist() == [[1, 0, 3], [2, 0, 9]]
    assert lists_of(r.top_k(np.array([1, 5, 2]))) == [[[2]], [], [[], [3], [9, 5]]]
    with pytest.raises(ValueError, match="k must not be negative"):
        r.top_k(np.array([1, -1, 2]))


def test_an_array_never_lines_up_with_the_slots(r):
    slots = np.ones(r.capacity, "float32")
    for bad in (
        lambda: r + slots[:, None],
        lambda: r + slots[:3, None],
        lambda: r.map(jnp.add, slots),
        lambda: r.mean(2, fill=slots),
        lambda: r.first(axis=2, fill=slots),
        lambda: r.pick(slots.astype(int), axis=2),
        lambda: r.top_k(slots.astype(int)),
        lambda: ragged.zip(x=r).with_fields(y=slots[:, None]),
        lambda: r.quantile(slots, axis=2),
        lambda: ragged.concat([slots[:, None].tolist(), r], 2),
    ):
        with pytest.raises((ValueError, TypeError), match=r"shape|one q|not fit"):
            bad()


def test_shared_rows_need_no_check(r):
    def f(r):
        own = r.with_values(r.values.cumsum())
        centred = r - r.cumsum(axis=2) + own - r.mean(axis=2)[:, :, None]
        return centred[r > 2].sort().sum((1, 2))

    assert jax.export.export(jax.jit(f))(r).call(r).tolist() == [0, 0, 0]


def test_different_inner_rows_raise_at_run_time(r):
    raises_at_run_time(
        "same offsets, but on axis 2, row 0", lambda a, b: (a + b).sum(2), r, r[r > 2]
    )


def test_a_gradient_gets_its_rows_back(r, jets):
    record = jets.with_fields(index=r.astype(int))
    gradient = eqx.filter_grad(lambda x: (x["parts"] ** 2).sum(None))(record)
    assert lists_of(record.with_values(gradient.values)["parts"]) == lists_of(2 * r)
    gradient = jax.grad(lambda x: (x**2).sum(None), allow_int=True)(r)
    assert lists_of(r.with_values(gradient.values)) == lists_of(2 * r)


def test_shared_parameters_get_no_gradient_from_the_padding(r, backend):
    full = r[r.count(2) > 0]

    def loss(w, r):
        means = r.mean(2)  # NaN in the padding.
        scaled = r.map(lambda x, mean: w * x / mean, means) + w * means[:, :, None]
        return scaled.sum(None) + (w * r.max(2)).sum(None)

    np.testing.assert_allclose(jax.jit(jax.grad(loss))(1.0, full), 6 + 24 + 14)


def test_a_key_depends_on_the_place_of_its_element_alone(r):
    def draw(r):
        return lists_of(r.map(lambda x, key: jax.random.uniform(key), key=jax.random.key(0)))

    drawn = draw(r)
    assert len(set(jax.tree.leaves(drawn))) == 6
    assert draw(r[r != 3].with_capacity((4, 5)))[2][2] == drawn[2][2]


def test_the_limit_on_levels():
    deep = Ragged.from_rows([[2.0]])
    for _ in range(31):
        deep = Ragged.from_lengths(deep, [1])
    assert (deep + deep)[deep > 0].flip().sum(None) == 4
    with pytest.raises(ValueError, match="more than 32 ragged axes"):
        Ragged.from_lengths({"x": deep}, [1])
    with pytest.raises(ValueError, match="more than 32 ragged axes"):
        ragged.cartesian(deep, deep, nested=True)


ARGUMENTS = {
    "associative_scan": [jnp.add],
    "broadcast": [np.ones(3)],
    "bucketed": [],
    "by_position": [],
    "categorical": [jax.random.key(0)],
    "diff": [],
    "discounted_cumsum": [0.5],
    "fill_forward": [],
    "filled": [0],
    "histogram": [Ragged.from_rows([[0.0, 1.0]] * 3)],
    "map_rows": [lambda row, mask: row.sum()],
    "rank": [],
    "rolling": [2],
    "scan_rows": [lambda carry, x: (carry, x), 0.0],
    "searchsorted": [0.5],
    "shift": [],
    "to_csr": [3],
    "transform_rows": [lambda row, mask: row],
    "unique": [],
    "unwrap": [],
}
FUNCTIONS = [
    lambda r, flat: ragged.attention(r[..., None], r[..., None], r[..., None]),
    lambda r, flat: ragged.interp(flat, r, r),
    lambda r, flat: ragged.outer_sum(flat[..., None], r[..., None]),
    lambda r, flat: ragged.ungroup(r, flat.argsort()),
    lambda r, flat: ragged.whole(r),
    lambda r, flat: flat.map_rows(lambda row, mask, other: row.sum(), r),
    lambda r, flat: flat.discounted_cumsum(r),
    lambda r, flat: flat.searchsorted(r),
]


@pytest.mark.parametrize("call", [*ARGUMENTS, *FUNCTIONS])
def test_what_takes_one_level_refuses_more(r, call):
    with pytest.raises(TypeError, match=r"r.with_values\(r.values.(method|broadcast)"):
        getattr(r, call)(*ARGUMENTS[call]) if isinstance(call, str) else call(r, r.sum(2))


# Each of these is tried on nested rows, in this folder or in tests/io.
TAKE_NESTED_ROWS = """
    all any argmax argmin argsort astype clip combinations count cumlogsumexp cummax cummin cumprod
    cumsum filter first flatten flip last log_softmax logsumexp map max mean median min pick prod
    quantile reduce softmax sort split_fields std sum take_rows to_arrow to_awkward to_list
    to_padded top_k var with_capacity with_fields with_values
"""


def test_each_method_takes_nested_rows_or_is_known_to_refuse_them():
    methods = {k for k, x in vars(Ragged).items() if inspect.isfunction(x) and k[0] != "_"}
    assert methods == {*ARGUMENTS, *TAKE_NESTED_ROWS.split()}
