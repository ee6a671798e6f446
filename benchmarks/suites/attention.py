"""Value and gradient of attention, in float32.

The lengths of the unequal rows are log-normal, with a median of 35. PyTorch loops over the rows
with `scaled_dot_product_attention`. The JAX peers use `jax.nn.dot_product_attention`, and
`transform_rows` has the best plan of 8 or of 16 buckets for these very lengths. The padded peers
take 16 rows at a time, so that their scores fit in memory.

Our time includes the loss, whose squares and gradient XLA writes out as whole arrays. The encoder
has two layers. At 12 heads it has only 64 rows, whose longest is shorter, so padding costs less.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import ragged
from ragged import Ragged

from ..peers import finished, optional, torch_device
from ..timing import Call, Race, Result, agree_in_norm, compile_ms, compiled

HEADS = [(4, 32), (12, 64)]
LAYERS = 2


def _lengths(race: Race) -> np.ndarray:
    """Log-normal, with a median of 35."""
    lengths = np.random.default_rng(0).lognormal(np.log(35), 0.9, max(2, race.size(256)))
    return np.clip(lengths.round(), 1, 512).astype(int)


def _draw(lengths: Any, *features: int, seed: int = 0) -> Ragged:
    values = np.random.default_rng(seed).standard_normal((np.sum(lengths), *features), np.float32)
    return Ragged.from_lengths(values, lengths)


def _flat(attend: Callable[..., Ragged], rows: list[Ragged], backend: Any = None) -> Call:
    """The loss and the gradients of a function of three `Ragged`s, whose offsets are traced."""

    def loss(arrays: list[Array], like: Ragged) -> Array:
        with ragged.options(backend=backend):
            return (attend(*map(like.with_values, arrays)) ** 2).sum(axis=None)

    return compiled(jax.value_and_grad(loss), [r.values for r in rows], rows[0])


def _by_plan(rows: list[Ragged], max_buckets: int) -> Call:
    def on_row(q: Array, mask: Array, k: Array, v: Array) -> Array:
        return jax.nn.dot_product_attention(q, k, v, mask=mask[None, None])

    plan = ragged.plan_buckets(rows[0].lengths, max_buckets=max_buckets)
    return _flat(lambda q, k, v: q.transform_rows(on_row, k, v, plan=plan), rows)


def _by_torch(rows: list[Ragged]) -> dict[str, Call]:
    if not (torch := optional("torch")):
        return {}
    lengths, attend = rows[0].lengths.tolist(), torch.nn.functional.scaled_dot_product_attention
    arrays = [torch.tensor(np.asarray(r.values), device=torch_device(torch)) for r in rows]
    arrays = [x.requires_grad_() for x in arrays]

    def run() -> Any:
        # With a batch axis, each call takes the fused kernel.
        parts = (x[None].transpose(1, 2).split(lengths, dim=2) for x in arrays)
        loss = sum(attend(*row).square().sum() for row in zip(*parts, strict=True))
        return loss.detach(), [x.contiguous() for x in torch.autograd.grad(loss, arrays)]

    return {"PyTorch, row by row": finished(torch, run)}


def _dense_attention(q: Array, k: Array, v: Array, mask: Array | None) -> Array:
    return jax.nn.dot_product_attention(q, k, v, mask=None if mask is None else mask[:, None, None])


def _squares(x: Array, mask: Array | None) -> Array:
    return jnp.sum(x**2 if mask is None else jnp.where(mask[..., None, None], x, 0) ** 2)


def _in_chunks(loss: Callable[..., Array], shared: Any, *arrays: Any) -> Call:
    """The padded scores of all rows at once would not fit in memory, so 16 rows go at a time."""
    step = jax.jit(jax.value_and_grad(loss, 0 if shared else 1))
    count = len(jax.tree.leaves(arrays)[0])
    chunks = [jax.tree.map(lambda x, i=i: x[i : i + 16], arrays) for i in range(0, count, 16)]
    return lambda: [jax.block_until_ready(step(shared, *chunk)) for chunk in chunks]


def _agree_on_loss(ours: Any, chunks: Any) -> None:
    agree_in_norm(ours[0], sum(loss for loss, _ in chunks))


def _attention(race: Race, heads: int, depth: int) -> Iterator[Result]:
    def draw(lengths: Any) -> list[Ragged]:
        return [_draw(lengths, heads, depth, seed=seed) for seed in range(3)]

    def padded_loss(_: None, arrays: list[Array], mask: Array | None) -> Array:
        return _squares(_dense_attention(*arrays, mask), mask)

    name, lengths = f"{heads} heads of {depth}", _lengths(race)
    data = f"{len(lengths)} rows of {lengths.min()} to {lengths.max()}"
    if race.includes(name, data):
        rows = draw(lengths)
        ours = _flat(ragged.attention, rows)
        yield race(name, data, ours, _by_torch(rows), 2, agree_in_norm)
        plans = {f"`transform_rows`, {n} buckets": _by_plan(rows, n) for n in (8, 16)}
        yield race(name, data, ours, plans, 2, agree_in_norm)
        portable = _flat(ragged.attention, rows, "portable")
        yield race(f"{name}, portable backend", data, portable, plans, None, agree_in_norm)
        arrays, mask = [r.to_padded()[0] for r in rows], rows[0].to_padded()[1]
        padded = {"padded": _in_chunks(padded_loss, None, arrays, mask)}
        yield race(f"{name}, against padding", data, ours, padded, 20, _agree_on_loss)

    for length in (8, 48, 512):
        count = race.size(8192 // length)
        if race.includes(name, data := f"{count:,} rows of {length}"):
            rows = draw([length] * count)
            arrays = [r.to_padded()[0] for r in rows]
            dense = compiled(jax.value_and_grad(padded_loss, 1), None, arrays, None)
            peers = {"equal rows": lambda dense=dense: [dense()]}
            yield race(name, data, _flat(ragged.attention, rows), peers, 1, _agree_on_loss)


def _layers(heads: int, depth: int) -> list[dict[str, Array]]:
    width, rng = heads * depth, np.random.default_rng(0)
    shapes = dict.fromkeys("qkvo", (width, width))
    shapes |= dict(up=(width, 4 * width), down=(4 * width, width))
    return [
        {name: jnp.float32(rng.normal(0, n**-0.5, (n, m))) for name, (n, m) in shapes.items()}
        for _ in range(LAYERS)
    ]


def _project(layer: dict[str, Array], heads: int, x: Array) -> dict[str, Array]:
    x = jax.nn.standardize(x)
    return {name: (x @ layer[name]).reshape(*x.shape[:-1], heads, -1) for name in "qkv"}


def _mix(layer: dict[str, Array], x: Array, attended: Array) -> Array:
    x = x + attended.reshape(x.shape) @ layer["o"]
    return x + jax.nn.gelu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"]


def _encoder(race: Race, heads: int, depth: int, rows: int) -> Iterator[Result]:
    def ours(layers: Any, x: Ragged) -> Array:
        for layer in layers:
            parts = x.map(functools.partial(_project, layer, heads))
            attended = ragged.attention(parts["q"], parts["k"], parts["v"])
            x = x.map(functools.partial(_mix, layer), attended)
        return jnp.sum(x.mean() ** 2)

    def padded(layers: Any, x: Array, mask: Array) -> Array:
        for layer in layers:
            x = _mix(layer, x, _dense_attention(**_project(layer, heads, x), mask=mask))
        return jnp.sum(x.mean(1, where=mask[..., None]) ** 2)

    def agree(found: Any, chunks: Any) -> None:
        agree_in_norm(found, jax.tree.map(lambda *xs: sum(xs), *chunks))

    lengths = _lengths(race)[:rows]
    name = f"encoder, {heads} heads of {depth}"
    data = f"{len(lengths)} rows of {lengths.min()} to {lengths.max()}"
    if not race.includes(name, data):
        return
    layers, x = _layers(heads, depth), _draw(lengths, heads * depth)
    peers = {"padded": _in_chunks(padded, layers, *x.to_padded())}
    yield race(name, data, compiled(jax.value_and_grad(ours), layers, x), peers, 5, agree)
    theirs = jax.value_and_grad(padded), layers, *x.to_padded()
    times = compile_ms(3 if race.seconds else 1, theirs, (jax.value_and_grad(ours), layers, x))
    yield Result(f"compiling the {name}", data, "padded", *times, 0.5)


def run(race: Race) -> Iterator[Result]:
    for heads, depth in HEADS:
        yield from _attention(race, heads, depth)
    # The larger encoder takes fewer rows, or its padded form would take minutes per call.
    for (heads, depth), rows in zip(HEADS, (256, 64), strict=True):
        yield from _encoder(race, heads, depth, rows)
