"""Unwraps the phase of a long signal, and of many short ones, in time linear in the size.

It then takes the second derivatives of another running operation, `cumprod`, on rows with zeros.
"""

import jax
import numpy as np
from _common import figure, make_parser, run_ms
from jaxtyping import Float

from ragged import Ragged

Signal = Float[np.ndarray, " samples"]


def wrapped_phase(size: int) -> Signal:
    t = np.arange(size)
    return np.angle(np.exp(1j * (0.05 * t + 9 * np.sin(t / 40)))).astype(np.float32)


def numpy_unwrap(rows: list[Signal]) -> list[Signal]:
    return [np.unwrap(row) for row in rows]


def compare(name: str, rows: list[Signal]) -> None:
    phases, unwrap = Ragged.from_rows(rows), jax.jit(Ragged.unwrap)
    # NumPy's running sum drifts in float32, so the reference uses float64.
    exact = np.concatenate(numpy_unwrap([row.astype(np.float64) for row in rows]))
    np.testing.assert_allclose(unwrap(phases).values, exact, rtol=1e-6, atol=1e-5)
    ours, theirs = run_ms(unwrap, phases), run_ms(numpy_unwrap, rows, repeats=1)
    print(f"{name:14}{len(exact):12,}{ours:11.1f}{theirs:12.1f}{1e6 * ours / len(exact):13.1f}")


def cumprod_through_zeros() -> None:
    r = Ragged.from_rows([[2.0, 0.0, 3.0], [0.0, 0.0]])
    hessian = jax.jit(jax.hessian(lambda x: r.with_values(x).cumprod().sum(axis=None)))(r.values)
    # The function is (a + ab + abc) + (d + de).
    expected = np.zeros((5, 5))
    expected[0, 1], expected[1, 2], expected[3, 4] = 1 + 3, 2, 1
    np.testing.assert_array_equal(hessian, expected + expected.T)
    print(f"\nThe Hessian of the summed cumprod of {r.to_list()}:\n{hessian}")


def plot(signal: Signal, path: str) -> None:
    cuts = [420, 560]
    phases = Ragged.from_rows(np.split(signal[:900], cuts))
    with figure(path, (8, 4), nrows=2, sharex=True) as (top, bottom):
        for start, wrapped, unwrapped in zip([0, *cuts], phases, phases.unwrap(), strict=True):
            top.plot(start + np.arange(len(wrapped)), wrapped)
            bottom.plot(start + np.arange(len(wrapped)), unwrapped)
        top.set(ylabel="wrapped phase")
        bottom.set(ylabel="unwrapped phase", xlabel="sample, with one colour per row")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000)
    args = parser.parse_args()

    signal = wrapped_phase(args.samples)
    cuts = np.sort(np.random.default_rng(0).integers(0, len(signal), len(signal) // 1000))
    print(f"{'':14}{'samples':>12}{'ragged, ms':>11}{'NumPy, ms':>12}{'ns a sample':>13}")
    compare("one row", [signal[: len(signal) // 10 + 1]])
    compare("one row", [signal])
    compare(f"{len(cuts) + 1:,} rows", np.split(signal, cuts))
    cumprod_through_zeros()
    print()
    plot(signal, args.plot)


if __name__ == "__main__":
    main()
