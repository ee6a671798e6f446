"""Sums `x[ids]` over many large groups that `jit` closes over.

While XLA compiles, it computes whatever depends only on constants, and it is very slow at that.
It finds nothing to compute in a closed-over `Ragged`, and only copies its arrays into the
program. Passing the `Ragged` as an argument avoids even that copy.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from _common import compile_ms, figure, make_parser
from jaxtyping import Array, Float, Int

import ragged
from ragged import Ragged

Table = Float[Array, " 10"]


def group_sums(x: Table, groups: Ragged) -> Float[Array, " groups"]:
    return groups.with_values(x[groups.values]).sum()


def plain_sums(x: Table, ids: Int[Array, " n"], owners: Int[Array, " n"], count: int) -> Array:
    return jax.ops.segment_sum(x[ids], owners, count, indices_are_sorted=True)


def with_derivatives(f: Callable[..., Array]) -> dict[str, Callable[..., Any]]:
    return {
        "value": f,
        "JVP": lambda x, *rest: jax.jvp(lambda x: f(x, *rest), (x,), (x,))[1],
        "gradient": jax.grad(lambda x, *rest: f(x, *rest).sum()),
    }


def plot(sums: Float[Array, " groups"], path: str) -> None:
    mean, variance = 30 * np.mean(range(10)), 30 * np.var(range(10))
    grid = np.arange(70, 201)
    normal = np.exp(-((grid - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    with figure(path) as ax:
        ax.hist(np.asarray(sums), grid[::2] - 0.5, density=True, label=f"{len(sums):,} groups")
        ax.plot(grid, normal, "k", label="normal approximation")
        ax.set(xlabel="sum of a group's 30 random digits", ylabel="density")
        ax.legend()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--groups", type=int, default=11_544)
    args = parser.parse_args()
    count = args.groups

    ids = np.random.default_rng(0).integers(0, 10, (count, 30))
    groups, x = Ragged.from_lengths(ids.ravel(), np.full(count, 30)), jnp.arange(10.0)
    flat = {"ids": groups.values, "owners": groups.row_ids, "count": count}
    ways = {
        "plain JAX": (functools.partial(plain_sums, **flat), ()),
        "closed over": (functools.partial(group_sums, groups=groups), ()),
        "an argument": (group_sums, (groups,)),
    }
    answers = {"value": ids.sum(1), "JVP": ids.sum(1), "gradient": np.bincount(ids.ravel())}

    print(f"{count:,} groups of 30, {ragged.backend()} backend. Milliseconds to compile:\n")
    print(f"{'':12}" + "".join(f"{name:>10}" for name in answers))
    for way, (f, arguments) in ways.items():
        print(f"{way:12}", end="")
        for name, function in with_derivatives(f).items():
            compiled, milliseconds = compile_ms(function, x, *arguments)
            np.testing.assert_allclose(compiled(x, *arguments), answers[name], rtol=1e-6)
            print(f"{milliseconds:10.0f}", end="", flush=True)
        print()
    _, floor = compile_ms(lambda i: groups.values[i] + groups.offsets[i], 0)
    print(f"\nA trivial program that embeds the same arrays takes {floor:.0f} ms.")
    plot(jax.jit(group_sums)(x, groups), args.plot)


if __name__ == "__main__":
    main()
