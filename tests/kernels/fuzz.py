"""Feeds every native kernel arbitrary offsets and indices. `make sanitize` runs it as a script.

Each call is a program of its own, so each array is an allocation of its own, whose ends
AddressSanitizer can see.
"""

import ctypes
import functools
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import ragged
from ragged._kernels.cpu import loader
from ragged._kernels.rules import (
    attention,
    by_id,
    check,
    fill_forward,
    gather_sum,
    matmul,
    padding,
    recurrence,
    reduce,
    sample,
    scan,
    shift,
    softmax,
    sort,
    sources,
    tiles,
    windows,
)

FLOATS = ["float32", "float64"]
NUMBERS = [*FLOATS, "int32", "int64"]
BYTES = [*NUMBERS, "bool", "int16", "complex128"]
NARROW = ["bool", "int8", "uint8", "int16", "uint16", "float16", "bfloat16", "int32"]
OPS = ["sum", "prod", "max", "min"]
# Around a vector, a batch of rows, a task, and a row that is cut into pieces.
SIZES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 127, 128, 129, 257, 1000, 5000, 65_537]
FEATURES = [(), (), (), (), (0,), (1,), (2,), (3,), (7,), (8,), (9,), (2, 3), (64,)]


class Case:
    """Random shapes and options, fixed by `seed`, for arrays that differ with `variant`."""

    def __init__(self, seed, variant):
        self._fixed, self._rng = np.random.default_rng(seed), np.random.default_rng([seed, variant])
        self.features, self.batch = self.one(FEATURES), self.one([(), (), (0,), (1,), (3,)])
        limit = None if np.prod(self.features) < 4 else -1
        self.rows, self.table = self.one(SIZES[:limit]), self.one(SIZES[:-1])
        self.capacity = self.one([*SIZES, 300_001][:limit])
        self.shared, self.variant = self.one([False, True]), variant

    def one(self, choices):
        return choices[self._fixed.integers(len(choices))]

    def flag(self):
        return self.one([False, True])

    def array(self, dtype, *shape):
        x = 100 * self._rng.standard_normal((*self.batch, *shape), np.float32)
        if jnp.issubdtype(dtype, jnp.floating):
            x[x > 250], x[x < -250], x[abs(x) < 1] = np.inf, -np.inf, np.nan
            return x.astype(jnp.dtype(dtype))
        return (x * 1e5).astype(np.int64).astype(dtype)

    def moderate(self, dtype, *shape):
        """Mostly from -1 to 1, for a kernel in which one NaN would reach every result of a row."""
        x = self.array(dtype, *shape)
        return (
            x
            if self.variant % 3 == 2
            else np.tanh(np.nan_to_num(x.astype("f8") / 99)).astype(x.dtype)
        )

    def slots(self, dtype):
        return self.array(dtype, self.capacity, *self.features)

    def per_row(self, dtype):
        return self.array(dtype, self.rows, *self.features)

    def entries(self, dtype):
        return self.array(dtype, self.table, *self.features)

    def weights(self, dtype):
        return self.array(dtype, self.one([0, self.capacity]))

    def indices(self, limit, *shape):
        """In range, with none, a few or all of them replaced by wild ones."""
        shape = (*self.batch, *shape)
        x = self._rng.integers(0, limit + 1, shape)
        return self._spoil(x, limit)

    def offsets(self):
        shape, kind = (*self.batch, self.rows), self.variant // 3
        mean = self.capacity / max(1, self.rows)
        if kind == 0:  # Even rows that about fill the buffer.
            ends = np.cumsum(self._rng.poisson(mean, shape), -1)
        elif kind == 1:  # Runs of empty rows between long ones.
            ends = np.sort(self._rng.choice(self._rng.integers(0, self.capacity + 1, 3), shape))
        else:
            ends = np.cumsum(self._rng.integers(0, self._rng.choice([4, 9, 130]), shape), -1)
        return self._spoil(
            np.concatenate([np.zeros((*self.batch, 1), int), ends], -1), self.capacity
        )

    def _spoil(self, x, limit):
        wild = self._rng.choice([-(2**31), -1, 0, limit, limit + 1, 2**31 - 1], x.shape)
        wild = np.where(
            self._rng.random(x.shape) < 0.5, wild, self._rng.integers(-9, limit + 9, x.shape)
        )
        return np.where(self._rng.random(x.shape) < (0, 0.02, 1)[self.variant % 3], wild, x).astype(
            np.int32
        )


def _reduced(c, dtypes):
    dtype = c.one(dtypes)
    narrow = [x for x in NARROW if dtype == "float32" or "float" not in x]
    return [c.slots(c.one([dtype, c.one(narrow)]))], dict(dtype=dtype)


def _reduce(c):
    arrays, options = _reduced(c, NUMBERS)
    return arrays, options | dict(op=c.one(OPS))


def _reduce_where(c):
    arrays, options = _reduce(c)
    return [*arrays, c.array("int32", c.capacity, *c.one([(), c.features])) > 0], options


def _matrix_sizes(c):
    """Around a vector, a block and a panel, as far as the arrays stay small."""
    most = 2_000_000 / max(1, c.capacity, c.rows)
    d = c.one([n for n in (0, 1, 2, 7, 9, 17, 130) if n <= most])
    return d, c.one([n for n in (0, 1, 3, 8, 13, 33, 70) if n * max(d, 1) <= most])


def _matmul(c):
    dtype, (d, f), transposed = c.one(FLOATS), _matrix_sizes(c), c.flag()
    matrices = c.array(dtype, c.rows, *((f, d) if transposed else (d, f)))
    return [c.array(dtype, c.capacity, d), matrices], dict(transposed=transposed)


def _outer_sum(c):
    dtype = c.one(FLOATS)
    return [c.array(dtype, c.capacity, n) for n in _matrix_sizes(c)], {}


def _attention(*more):
    """`more` names the arrays after q, k and v, which are all in the wide dtype."""

    def arguments(c):
        # The work is quadratic. Some rows are still long enough for the threads to share.
        c.rows, c.capacity = min(c.rows, 33), min(c.capacity, 1500)
        dtype, keys = c.one([*FLOATS, "bfloat16", "float16"]), c.one([c.capacity, c.table % 1501])
        key_heads, group = c.one([1, 2]), c.one([1, 1, 3])
        depth, value_depth = (c.one([0, 1, 3, 8, 17, 33]) for _ in range(2))
        shapes = dict(
            q=(c.capacity, key_heads * group, depth),
            k=(keys, key_heads, depth),
            v=(keys, key_heads, value_depth),
            out=(c.capacity, key_heads * group, value_depth),
            one=(c.capacity, key_heads * group, 1),
        )
        wide = dtype if dtype in FLOATS else "float32"
        arrays = [c.moderate(dtype, *shapes[x]) for x in "qkv"]
        arrays += [c.moderate(wide, *shapes[x]) for x in more]
        left, right = (c.one([0, 2, 70, 2**31 - 1, 2**31 - 1]) for _ in range(2))
        return [c.offsets(), *arrays], dict(left=left, right=right, scale=0.3)

    return arguments


def _scan(c):
    dtype = c.one(NUMBERS)
    op = c.one([*OPS, "logsumexp"] if dtype in FLOATS else OPS)
    return [c.slots(dtype)], dict(op=op, reverse=c.flag(), exclusive=c.flag())


def _of(dtypes, *makers, **options):
    def arguments(c):
        dtype = c.one(dtypes)
        return [make(c, dtype) for make in makers], {k: f(c) for k, f in options.items()}

    return arguments


def _lookup(c, dtype):
    return c.indices(c.table, c.capacity)


def _table(c, dtype):
    return c.entries(c.one([dtype, "float16", "bfloat16"]) if dtype == "float32" else dtype)


def _weights(c, dtype):
    return c.weights(dtype)


def _scalar(c, dtype):
    return c.array(dtype, 1)[..., 0]


def _flags(c, dtype):
    return c.slots("int32") > 0


def _window(c):
    return c.one([1, 2, 3, 50, 2**31 - 1])


def _window_sizes(c, dtype):
    return c.indices(9, c.weights("int32").shape[-1])


def _window_reduce(c):
    dtype = c.one(NUMBERS)
    keep = c.array("int32", c.weights("int32").shape[-1], *c.features) > 0
    op = c.one(["sum", "max", "min", *["mean", "var"] * (dtype in FLOATS)])
    return [c.slots(dtype), keep, _window_sizes(c, dtype)], dict(op=op, window=_window(c))


def _rank_method(c):
    return c.one(["average", "min", "max", "dense", "ordinal"])


def _capacity(c):
    return c.capacity


def _never(c):
    return False


slots, per_row, flag = Case.slots, Case.per_row, Case.flag
KERNELS = {
    "reduce": (reduce._reduce, _reduce),
    "reduce_where": (reduce._reduce_where, _reduce_where),
    "logsumexp": (softmax._logsumexp, lambda c: _reduced(c, FLOATS)),
    "deviation": (reduce._deviation, _of(FLOATS, slots, per_row, squared=flag)),
    "find": (reduce._find, _of(NUMBERS, slots, per_row)),
    "broadcast": (reduce._broadcast, _of(BYTES, per_row, size=_capacity)),
    "broadcast_over_padding": (reduce._broadcast_over_padding, _of(BYTES, per_row, size=_capacity)),
    "zero_padding": (padding._zero_padding, _of(FLOATS, slots)),
    "scan": (scan._scan, _scan),
    "scan_bfloat16": (
        scan._scan_bfloat16,
        _of(["bfloat16"], slots, op=lambda c: c.one(OPS), reverse=flag, exclusive=flag),
    ),
    "recurrence": (recurrence.recurrence, _of(FLOATS, slots, slots, reverse=flag, exclusive=flag)),
    "shift": (shift._shift, _of(BYTES, slots, _scalar, lambda c, d: c.indices(3, 1)[..., 0])),
    "fill_forward": (
        fill_forward._fill_forward,
        _of(BYTES, slots, _scalar, _flags, reverse=flag),
    ),
    "window_reduce": (windows.reduce_windows, _window_reduce),
    "window_blocks": (
        windows._window_blocks,
        _of(["int32"], _window_sizes, window=_window, capacity=_capacity),
    ),
    "window_sizes": (
        windows.window_sizes,
        _of([*FLOATS, "uint32", "uint64"], lambda c, d: c.array(d, c.capacity), _scalar),
    ),
    "softmax": (softmax._softmax, _of(FLOATS, slots, log=flag)),
    "softmax_bfloat16": (softmax._softmax_bfloat16, _of(["bfloat16"], slots, log=flag)),
    "logsumexp_and_shares": (softmax._logsumexp_and_shares, _of(FLOATS, slots)),
    "log_softmax_and_shares": (softmax._log_softmax_and_shares, _of(FLOATS, slots)),
    "draw_weights": (sample._draw_weights, _of(FLOATS, slots, log=_never)),
    "running_weights": (
        sample._running_weights,
        _of(FLOATS, slots, op=lambda c: "sum", reverse=_never, exclusive=_never),
    ),
    "slot_above": (sample.first_slot_above, _of(FLOATS, slots, per_row)),
    "centre": (softmax._centre, _of(FLOATS, slots, slots, transposed=flag)),
    "matmul": (matmul.matmul, _matmul),
    "outer_sum": (matmul.outer_sum, _outer_sum),
    "attention": (attention._attention, _attention()),
    "attention_gradient": (attention._gradient, _attention("out", "one", "one", "out", "one")),
    "attention_tangent": (attention._tangent, _attention("out", "one", "one", "q", "k", "v")),
    "resize_rows": (
        tiles._resize_rows,
        _of(BYTES, lambda c, d: c.offsets(), Case.entries, size=_capacity, repeat=flag),
    ),
    "sum_by_id": (by_id.sum_by_id, _of(FLOATS, _lookup, slots, size=lambda c: c.table)),
    "add_by_id": (by_id.add_by_id, _of(FLOATS, _lookup, slots, size=lambda c: c.table)),
    "take_by_id": (by_id.take_by_id, _of(FLOATS, _lookup, Case.entries)),
    "sort": (sort._sort, _of([*NUMBERS, "uint32"], slots, descending=flag)),
    "order": (sort._order, _of([*NUMBERS, "uint64"], slots, descending=flag, positions=flag)),
    "rank": (sort._rank, _of([*NUMBERS, "uint32"], slots, descending=flag, method=_rank_method)),
    "index_range": (gather_sum.index_range, _of(["int32"], _lookup)),
    "gather_sum": (gather_sum._gather_sum, _of(NUMBERS, _lookup, _table, _weights)),
    "gather_dot": (gather_sum._gather_dot, _of(FLOATS, _lookup, _table, per_row)),
    "scatter_sum": (
        gather_sum._scatter_sum,
        _of(FLOATS, _lookup, _weights, per_row, size=lambda c: c.table),
    ),
    "kept_slots": (sources.kept_slots, _of(["bool"], lambda c, d: c.array(d, c.capacity))),
    "combination_slots": (
        sources.combination_slots,
        _of(["int32"], lambda c, d: c.offsets(), size=lambda c: (c.one([1, 2, 3, 5]), c.capacity)),
    ),
    "copy_runs": (
        sources._copy_runs,
        _of(
            BYTES,
            lambda c, d: c.indices(c.table, c.rows),
            Case.entries,
            size=_capacity,
            repeats=flag,
        ),
    ),
    "copy_slots": (
        sources._copy_slots,
        _of(
            BYTES,
            lambda c, d: c.indices(c.table, 2, c.capacity),
            Case.entries,
            which=lambda c: c.one([0, 1]),
            repeats=flag,
        ),
    ),
    "check": (
        lambda offsets, bad: check.runtime_check(bad, offsets[:3], ("{0} {1} {2} {7}",)),
        _of(["bool"], lambda c, d: np.full(c.batch, c.variant % 2, bool)),
    ),
}


def _first_member(x):
    return x[0] if len(x) else np.zeros(x.shape[1:], x.dtype)


def run(name, seed):
    """Returns the number of calls. A kernel may not raise, whatever it is given."""
    kernel, arguments = KERNELS[name]
    jitted = None
    for variant in range(9):
        case = Case(seed, variant)
        (arrays, options), offsets = arguments(case), case.offsets()
        if jitted is None:
            jitted = functools.partial(kernel, **options)
            axes = [None if case.shared and case.flag() else 0 for _ in (offsets, *arrays)]
            if 0 not in axes:
                axes[-1] = 0
            if case.batch:
                jitted = jax.vmap(jitted, axes)
            jitted = jax.jit(jitted)
        arrays = [
            _first_member(x) if case.batch and axis is None else x
            for x, axis in zip((offsets, *arrays), axes, strict=True)
        ]
        try:
            # Copies, because an array from NumPy may lie inside a larger allocation.
            operands = [jnp.array(x) for x in arrays]
            jax.block_until_ready(jitted(*operands))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if name != "check" or "{7}" not in str(error):
                raise
    return variant + 1


def run_all(rounds, seed):
    files = Path(loader.__file__).with_name("csrc").glob("*.cc")
    exported = re.findall(r"HANDLER_SYMBOL\(\s*ragged_(\w+)", "".join(map(Path.read_text, files)))
    assert set(KERNELS) >= set(exported), "A kernel is missing."
    calls = 0
    with ragged.options(backend="native", checks=False), jax.enable_x64():
        for i in range(rounds):
            for k, name in enumerate(KERNELS):
                calls += run(name, (seed * rounds + i) * len(KERNELS) + k)
            jax.clear_caches()
    return calls


if __name__ == "__main__":
    rounds, seed, path = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    baseline = ctypes.CDLL(str(path.with_name("libragged_baseline.so")))
    if "avx2" in path.name and not baseline.ragged_cpu_has_avx2():
        print(f"{path.name}: skipped, because this CPU has no AVX2")
    else:
        loader._library = functools.cache(lambda: loader._load(path))
        print(f"{path.name}: {run_all(rounds, seed)} calls, and no finding")
