"""`where=` on the named scans, and `prepend=` on `diff`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ragged
from ragged import Ragged

from ..harness import assert_rows, padded_with_nan

SCANS = {
    "cumsum": (np.add, 0),
    "cumprod": (np.multiply, 1),
    "cummax": (np.maximum, -np.inf),
    "cummin": (np.minimum, np.inf),
    "cumlogsumexp": (np.logaddexp, -np.inf),
}
ROWS = [np.array(row, float) for row in ([np.nan, 2, np.inf, -1, 3], [], [np.nan], [0.5, np.nan])]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x == "cumprod" else pytest.mark.sweep) for x in SCANS]
)
@pytest.mark.parametrize(
    "flags", [{}, pytest.param(dict(reverse=True, exclusive=True), marks=pytest.mark.sweep)]
)
def test_excluded_elements_count_as_the_identity(name, flags):
    op, identity = SCANS[name]

    @jax.jit
    def run(r):
        keep, scan = r.map(jnp.isfinite), getattr(Ragged, name)

        def loss(x, clean):
            if clean:
                out = scan(ragged.where(keep, r.with_values(x), identity), **flags)
            else:
                out = scan(r.with_values(x), where=keep, **flags)
            return out.sum(where=out.map(jnp.isfinite)).sum()

        return scan(r, where=keep, **flags), [jax.grad(loss)(r.values, x) for x in (False, True)]

    def on_row(x):
        x = np.where(np.isfinite(x), x, identity)
        return op.accumulate([identity, *x[::-1]])[-2::-1] if flags else op.accumulate(x)

    out, (slope, expected) = run(r := padded_with_nan(ROWS))
    assert_rows(out, list(map(on_row, ROWS)))
    np.testing.assert_array_equal(slope, expected)
    assert np.isfinite(slope).all() and not np.any(np.asarray(slope)[~np.isfinite(r.values)])


@pytest.mark.sweep
def test_where_on_integers_records_and_features():
    r = Ragged.from_rows([[3, 9, 4], [1]], dtype="int8")
    assert r.cummax(where=r != 3).to_list() == [[-128, 9, 9], [1]]
    pairs = r.map(lambda x: jnp.stack([x, -x]))
    assert pairs.cumsum(where=pairs > 3).to_list() == [[[0, 0], [9, 0], [13, 0]], [[0, 0]]]
    assert ragged.zip(a=r, b=pairs).cumsum(where=r != 9)["a"].to_list() == [[3, 3, 7], [1]]
    with pytest.raises(ValueError, match="same offsets"):
        r.cumsum(where=r[::-1] > 0)


def test_diff_with_prepend_keeps_the_rows():
    r = Ragged.from_rows([[1, 4, 9], [], [5]])
    assert (r - r.diff(prepend=[1, 2, 3])).to_list() == [[1, 1, 4], [], [3]]
    assert (r > 3).diff(prepend=False).to_list() == [[False, True, False], [], [True]]
    record = ragged.zip(a=r, b=r.map(lambda x: jnp.stack([x, -x])))
    out = record.diff(prepend={"a": 0, "b": [1, 2]})
    assert out["b"].to_list() == [[[0, -3], [3, -3], [5, -5]], [], [[4, -7]]]


def test_diff_refuses_a_prepend_that_does_not_fit():
    r = Ragged.from_rows([[1, 4, 9], [], [5]])
    with pytest.raises(ValueError, match=r"prepend holds 0\.5"):
        r.diff(prepend=0.5)
    with pytest.raises(ValueError, match=r"does not broadcast.*\(3,\)"):
        r.diff(prepend=[0, 0, 0, 0])
