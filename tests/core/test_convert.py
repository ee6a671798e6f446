"""No argument wraps or loses a fraction on its way to the elements' dtype."""

import inspect
import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ragged
from ragged import Ragged, ops
from ragged._core.convert import convert

from ..harness import portable_in_sweep, raises_at_run_time

R = Ragged.from_rows
T = 1_700_000_000
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]

# Each puts a number where it must take the dtype of `r`.
ARGUMENTS = {
    "to_padded": lambda r, x: r.to_padded(2, fill=x)[0],
    "pick": lambda r, x: r.pick(0, fill=x),
    "first": lambda r, x: r.first(fill=x),
    "last": lambda r, x: r.last(fill=x),
    "filled": lambda r, x: r.with_capacity(3).filled(x),
    "shift": lambda r, x: r.shift(fill=x).values,
    "fill_forward": lambda r, x: r.fill_forward(where=r > 1, fill=x).values,
    "rolling": lambda r, x: r.rolling(2, min_count=2).max(fill=x).values,
    "take": lambda r, x: ragged.take(r.values, R([[0, -1]]), fill=x).values,
    "ungroup": lambda r, x: ragged.ungroup(r, R([[0, 1], []]), size=3, fill=x),
    "max": lambda r, x: r.max(initial=x),
    "min": lambda r, x: r.min(initial=x),
    "reduce": lambda r, x: r.reduce(jnp.maximum, x),
    "map_rows": lambda r, x: r.map_rows(lambda row, mask: row[0], fill=x),
    "segment_reduce": lambda r, x: ops.segment_reduce(jnp.maximum, x, r.values, [0, 0], 2),
    "scatter_reduce": lambda r, x: ops.scatter_reduce(jnp.maximum, r.values, 0, x),
    "from_rows": lambda r, x: R([[x]], dtype=r.dtype).values,
    "record": lambda r, x: ragged.zip(a=r, b=r).first(fill={"a": 0, "b": x})["b"],
    "operand": lambda r, x: (r % x).values,
    "reflected": lambda r, x: (x // r).values,
    "where": lambda r, x: ragged.where(r > 1, r, x).values,
}
OPERANDS = {"operand", "reflected", "where"}  # A float promotes the elements instead.
FLOAT_RESULTS = {"mean", "var", "std", "median", "quantile"}


def small():
    return R([[1, 2], []], dtype="uint8")


def test_the_table_has_every_such_argument():
    public = [
        *inspect.getmembers(Ragged, inspect.isroutine),
        *((name, getattr(m, name)) for m in (ragged, ops) for name in m.__all__),
    ]
    found = {
        name
        for name, f in public
        if not name.startswith("_") and inspect.isroutine(f)
        if {"fill", "initial", "identity", "updates", "dtype"} & {*inspect.signature(f).parameters}
    }
    assert found - FLOAT_RESULTS - set(ARGUMENTS) == {"astype"}  # It wraps on request.


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_concrete_number_that_does_not_fit_raises(name):
    for number in (-1, 300):
        with pytest.raises(
            OverflowError, match=f"holds {number}, which does not fit in uint8"
        ) as e:
            ARGUMENTS[name](small(), number)
        assert "offsets" not in str(e.value)
    if name not in (*OPERANDS, "from_rows"):
        with pytest.raises(ValueError, match=r"0\.5, which uint8 values cannot hold"):
            ARGUMENTS[name](small(), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_traced_number_that_does_not_fit_raises_but_exports(name):
    r = small()
    f = jax.jit(lambda x: ARGUMENTS[name](r, x))
    assert f(200).tolist() == jax.export.export(f)(200).call(200).tolist()
    for number in (-1, 300):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="not fit in uint8"):
            jax.block_until_ready(f(number))


def test_a_traced_fill_is_checked_only_if_it_could_wrap(backend):
    r = small()
    raises_at_run_time(
        "fill holds -1.* uint8", jax.vmap(lambda x: r.first(fill=x)), np.int8([1, -1])
    )
    for dtype, fill in [("uint8", np.uint8(1)), ("int32", np.uint16(1)), ("float32", 1)]:
        rows = R([[1], []], dtype=dtype)
        assert "check" not in str(jax.make_jaxpr(lambda x, rows=rows: rows.first(fill=x))(fill))


def test_the_advice_for_a_fill_works():
    assert small().astype(float).first(fill=-1).tolist() == [1, -1]
    assert R([[1.5, 2.5]]).astype(int).to_list() == R([[1.5, 2.5]], dtype=int).to_list() == [[1, 2]]
    assert R([[2, 0]], dtype=bool).to_list() == [[True, False]]


@pytest.mark.parametrize(
    ("source", "target", "good", "bad"),
    [
        ("uint32", "int32", [2**31 - 1], [2**31]),
        ("int32", "bool", [0, 1], [2, -1]),
        ("float32", "int32", [-(2**31), 2**31 - 128], [2**31, 0.5, np.nan, np.inf]),
        ("complex64", "float32", [2], [1j]),
        ("int32", "float32", [0, -(2**31), 2**24 + 2], [2**24 + 1, -(2**24) - 1, 2**31 - 1]),
        ("uint32", "float16", [2048, 65504], [2049, 65536]),
    ],
)
@pytest.mark.slow
def test_the_limits_are_exact(source, target, good, bad):
    def run(x):
        return convert(x, target, "x", "", exact=True)

    for f in (run, jax.jit(run)):
        assert [f(np.array([x], source)).item() for x in good] == good
        for x in bad:
            with pytest.raises(
                (jax.errors.JaxRuntimeError, ValueError, OverflowError), match="x h"
            ):
                jax.block_until_ready(f(np.array([x], source)))


@pytest.mark.slow
@pytest.mark.parametrize("join", [ragged.concat, ragged.stack])
def test_joining_changes_no_integer(join):
    big, empty = R([[20000001]], dtype="int32"), R([[]], dtype="float32")
    unsigned = R([[4_000_000_000]], dtype="uint32")
    with pytest.raises(ValueError, match="give an empty part its dtype"):
        join([big, empty])
    assert join([R([[20000001]]), R([[]], dtype=int)]).values.ravel()[0] == 20000001
    with jax.numpy_dtype_promotion("standard"), jax.enable_x64(False):
        for parts, error, match in [
            ([big, empty], ValueError, "(?s)Item 0.*20000001.*empty part its dtype"),
            ([big, unsigned], OverflowError, "Item 1.*does not fit in int32"),
        ]:
            with pytest.raises(error, match=match):
                join(parts)
            raises_at_run_time(match, join, parts)
        # What the padding holds does not count.
        parts = [big, Ragged(np.uint32([7, 2**32 - 1]), [0, 1])]
        for f in (join, jax.jit(join), jax.export.export(jax.jit(join))(parts).call):
            assert np.ravel(f(parts).to_list()).tolist() == [20000001, 7]
        assert join([R([[1]]), empty]).values.dtype == "float32"


def test_signed_and_unsigned_integers_do_not_wrap_each_other():
    signed, unsigned = R([[-1]], dtype="int32"), R([[2**32 - 1]], dtype="uint32")
    with jax.numpy_dtype_promotion("standard"), jax.enable_x64(False):
        with pytest.raises(OverflowError, match="4294967295"):
            ragged.where(signed > 0, signed, unsigned)
        with pytest.raises(OverflowError, match="period"):
            signed.unwrap(np.uint32(2**31))
        raises_at_run_time("not fit", lambda *rows: R(rows), signed.values, unsigned.values)
        assert (signed & unsigned).to_list() == [[-1]]


def test_concat_of_many_capacities_compiles_no_more_than_a_few(caplog):
    parts = [R([np.arange(n, dtype="f4")], capacity=n + 1) for n in range(30)]
    rows = [list(range(n)) for n in range(30)]
    with jax.log_compiles():
        assert ragged.concat(parts).to_list() == rows
        assert ragged.concat(parts, axis=1).to_list() == [[*itertools.chain(*rows)]]
    assert 0 < caplog.text.count("Compiling") < 6

    def loss(x):
        return ragged.concat([*parts[:15], parts[2].with_values(x), *parts[15:]]).sum()[15]

    assert jax.jit(jax.grad(loss))(parts[2].values).tolist() == [1, 1, 0]
    weak = [Ragged.from_lengths(jnp.full(n, 1.0), [n]) for n in range(5)]
    assert ragged.concat(weak).values.weak_type
    second = jax.devices("cpu")[1]
    assert ragged.concat(jax.device_put(parts[:6], second)).values.devices() == {second}


def test_whole_float64_numbers_warn_if_they_change():
    ids = np.array([20000001.0, 20000003.0])
    with jax.enable_x64(False):
        for make in (
            lambda: R([ids]),
            lambda: R([[*ids, np.nan]], dtype=float),
            lambda: Ragged.from_lengths(np.append(np.zeros(99), ids[0]), [100]),
        ):
            with pytest.warns(RuntimeWarning, match="changes 20000001 to 20000000"):
                make()
        with pytest.warns(RuntimeWarning, match=r"1e\+300, which overflows float32"):
            R([[0.5, 1e300]])
        for quiet in ([0.1, 20000001], [2.0**30, np.inf, np.nan], [1e30], ids.astype(np.float32)):
            R([quiet])
        assert R([ids], dtype="float32").first(fill=1e12).tolist() == [20000000]
        assert R([ids.astype(int)]).to_list() == [ids.tolist()]
    with jax.enable_x64():
        assert R([ids]).to_list() == [ids.tolist()]


INTEGERS = [-(2**31), -1, 0, T - 60, T - 1, T, T + 1, T + 100, 2**31 - 1]
FLOATS = [-np.inf, -(2.0**31), -0.5, 0.0, T - 128.0, float(T), T + 128.0, 2.0**31, np.nan]
UNSIGNED = [0, T - 1, T, 2**31 - 1, 2**31, 2**32 - 1]


def all_comparisons(a, b):
    return [op(a, b).values for op in COMPARISONS]


@pytest.mark.optimised
@pytest.mark.parametrize(("others", "dtype"), [(FLOATS, "float32"), (UNSIGNED, "uint32")])
def test_operators_compare_mixed_dtypes_as_python_does(others, dtype):
    pairs = list(itertools.product(INTEGERS, others))
    a, b = (R([x], dtype=t) for x, t in zip(np.array(pairs).T, ("int32", dtype), strict=True))
    found = jax.jit(all_comparisons)(a, b)
    assert np.array(found).tolist() == [[op(*pair) for pair in pairs] for op in COMPARISONS]


@pytest.mark.parametrize("op", [operator.le, pytest.param(operator.eq, marks=pytest.mark.slow)])
def test_operators_compare_with_scalars_as_python_does(op):
    for row, dtype, scalars in [
        (
            INTEGERS,
            "int32",
            [T + 0.5, T + 1.0, T + 1 + 2**-20, 1e300, -1e-300, -0.3, np.inf, np.nan],
        ),
        (FLOATS, "float32", [T, 2**70, np.int64(T - 1), np.int64(T + 1)]),
    ]:
        r = R([row], dtype=dtype)
        for x in scalars:
            assert op(r, x).to_list() == [[op(v, x) for v in row]], x
    r = small()
    assert jax.jit(lambda x: op(r, x))(257).to_list() == [[op(1, 257), op(2, 257)], []]


@pytest.mark.optimised
@portable_in_sweep
def test_bins_compare_integers_with_floats_exactly(backend):
    integers, floats = R([INTEGERS], dtype="int32"), R([FLOATS[:-1]], dtype="float32")

    @jax.jit
    def run(*both):
        return [
            (edges.searchsorted(x), edges.searchsorted(x, "right"), x.histogram(edges))
            for edges, x in (both, both[::-1])
        ]

    pairs = itertools.permutations([np.float64(INTEGERS), np.float64(FLOATS[:-1])])
    for found, (edges, x) in zip(run(integers, floats), pairs, strict=True):
        expected = *(edges.searchsorted(x, s) for s in ("left", "right")), np.histogram(x, edges)[0]
        assert [r.to_list()[0] for r in found] == [e.tolist() for e in expected]


@pytest.mark.slow
def test_searchsorted_does_not_round_a_host_number():
    for row, dtype, sought in [
        (INTEGERS, "int32", [T + 0.5, T + 1.0, T + 100.5, np.nan, 1e300]),
        (FLOATS, "float32", [T - 1, T, T + 1, 2**40]),
    ]:
        edges = R([row], dtype=dtype)
        for x in sought:
            expected = [np.searchsorted(np.float64(row), x)]
            assert edges.searchsorted(x).tolist() == edges.searchsorted([x]).tolist() == expected


def test_64_bit_integers_compare_exactly_with_floats(x64):
    r = R([[2**60 - 1, 2**60, 2**60 + 1]])
    assert (r > 2.0**60).to_list() == (r > jnp.float32(2**60)).to_list() == [[False, False, True]]


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_indices_that_are_all_empty_need_no_dtype(run):
    total = run(lambda ids: ragged.gather_sum(np.ones((3, 2), "f4"), ids))
    assert run(operator.getitem)(small(), R([[], []], capacity=4)).to_list() == [[], []]
    assert total(R([[], []], capacity=4)).tolist() == [[0, 0], [0, 0]]
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError, TypeError), match="be integers"):
        jax.block_until_ready(total(R([[1.0], []], capacity=4)))


@pytest.mark.parametrize(("dtype", "marker"), [("float16", -9999), ("float32", -99999999)])
def test_a_python_int_finds_itself_among_floats(dtype, marker):
    r = R([[1.0, marker]], dtype=dtype)
    assert (r != marker).to_list() == jax.jit(operator.ne)(r, marker).to_list() == [[True, False]]


def test_an_integer_that_the_result_does_not_depend_on_may_wrap():
    u = R([[5, 7], [], [9]], dtype="uint32")
    signed, least = u.astype("int32"), u.min(keepdims=True)  # The empty row has 2**32 - 1.
    with jax.numpy_dtype_promotion("standard"):
        assert (signed - least).to_list() == [[0, 2], [], [0]]
        assert (signed % least).to_list() == [[0, 2], [], [0]]
        assert ragged.where(signed > 6, u - 6, signed).to_list() == [[5, 1], [], [3]]
    assert jax.jit(operator.add)(small(), -1).to_list() == [[0, 1], []]


def test_weak_parts_of_many_sizes_keep_an_imaginary_part():
    parts = [Ragged(jnp.full(n, 1.0), [0, n]) for n in range(1, 6)]
    joined = ragged.concat([*parts, Ragged(jnp.full(1, 2j), [0, 1])])
    assert joined.to_list()[-1] == [2j]
