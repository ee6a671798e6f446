"""Times ragged beside plain JAX, and prints a Markdown table."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import recipes
from timing import SHAPES, draw_lengths, hardware, median_seconds

import ragged
from ragged import Ragged

Call = Callable[[], Any]


def compiled(function: Callable[..., Any], *args: Any) -> Call:
    """Everything is an argument, so that nothing is folded into a constant."""
    return functools.partial(jax.jit(function).lower(*args).compile(), *args)


def cases(r: Ragged) -> dict[str, tuple[Callable[[Ragged], Any], dict[str, Call]]]:
    """Each operation: ours, and its peers."""
    x, ids, starts, rows = r.values, r.row_ids, r.positions == 0, r.num_rows

    def by_ids(recipe: Callable[..., Any]) -> dict[str, Call]:
        return {"segment ops": compiled(functools.partial(recipe, rows=rows), x, ids)}

    def our_gradient(r: Ragged) -> Any:
        out, pull = jax.vjp(lambda x: r.with_values(x).logsumexp(), r.values)
        return out, pull(jnp.ones_like(out))

    def their_gradient(x: Any, ids: Any, rows: int) -> Any:
        out, pull = jax.vjp(lambda x: recipes.logsumexp(x, ids, rows), x)
        return out, pull(jnp.ones_like(out))

    scans = {
        "lax.scan": compiled(recipes.flagged_scan, x, starts),
        "associative_scan": compiled(recipes.associative_scan, x, starts),
    }
    return {
        "sum": (Ragged.sum, by_ids(recipes.segment_sum)),
        "logsumexp": (Ragged.logsumexp, by_ids(recipes.logsumexp)),
        "cumsum": (lambda r: r.cumsum().values, scans),
        "softmax": (lambda r: r.softmax().values, by_ids(recipes.softmax)),
        "logsumexp, gradient": (our_gradient, by_ids(their_gradient)),
    }


def check_agreement(contenders: dict[str, Call]) -> None:
    # Loose, because the recipes drift: they add a long row one element at a time.
    (_, expected), *others = ((name, jax.tree.leaves(f())) for name, f in contenders.items())
    for name, leaves in others:
        for ours, theirs in zip(expected, leaves, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, err_msg=name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4_000_000, help="number of float32 values")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    args = parser.parse_args()

    backends = list(dict.fromkeys([ragged.backend(), "portable"]))
    print(f"{hardware()}; JAX {jax.__version__}; {args.size:,} float32; median of {args.rounds}\n")
    header = ["Shape", "Operation", "Fastest plain JAX", "ms"]
    header += [column for name in backends for column in (f"{name}, ms", "Times as fast")]
    print("| " + " | ".join(header) + " |\n|---|---|---" + "|--:" * (len(header) - 3) + "|")

    values = np.random.default_rng(1).uniform(0.5, 1.5, args.size).astype(np.float32)
    for shape in args.shapes:
        r = Ragged.from_lengths(values, draw_lengths(shape, args.size))
        for operation, (ours, peers) in cases(r).items():
            contenders = {}
            for name in backends:
                with ragged.options(backend=name):
                    contenders[name] = compiled(ours, r)
            check_agreement(contenders | peers)
            seconds = median_seconds(contenders | peers, args.rounds)
            best = min(peers, key=seconds.__getitem__)
            cells = [shape, operation, best, f"{1e3 * seconds[best]:.1f}"]
            for name in backends:
                cells += [f"{1e3 * seconds[name]:.2f}", f"{seconds[best] / seconds[name]:.1f}"]
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
