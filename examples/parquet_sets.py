"""Trains a set classifier from a Parquet file, in batches of one shape, on two devices.

Each row of the file is one set. Its column `points` is a list of `{x, y}`, and its column `label`
is 0 or 1. Without --file, the script generates rings (1) and discs (0) of 8 to 56 points.
"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pyarrow as pa
import pyarrow.parquet as pq
from _common import figure, make_parser
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int, PRNGKeyArray
from tqdm import tqdm

import ragged
from ragged import Ragged

DEVICES, NUM_ROWS, CAPACITY = 2, 160, 4096


class SetClassifier(eqx.Module):
    encode: eqx.nn.MLP
    decide: eqx.nn.MLP

    def __init__(self, key: PRNGKeyArray) -> None:
        first, second = jax.random.split(key)
        self.encode = eqx.nn.MLP(2, 32, 32, depth=1, key=first)
        self.decide = eqx.nn.MLP(32, "scalar", 32, depth=1, key=second)

    def __call__(self, sets: Ragged) -> Float[Array, " rows"]:
        points = sets.map(lambda point: jnp.stack([point["x"], point["y"]]))
        centred = points - points.mean(fill=0, keepdims=True)
        return jax.vmap(self.decide)(centred.map(self.encode).mean(fill=0))


def generate(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    lengths, labels = rng.integers(8, 57, count), rng.integers(0, 2, count)
    ring = np.repeat(labels, lengths) == 1
    radius = np.where(ring, rng.normal(1, 0.05, len(ring)), 1.5 * np.sqrt(rng.random(len(ring))))
    z = radius * np.exp(2j * np.pi * rng.random(len(ring)))
    z += np.repeat(rng.normal(size=count) + 1j * rng.normal(size=count), lengths)
    sets = Ragged.from_lengths({"x": z.real, "y": z.imag}, lengths)
    table = pa.table({"points": sets.to_arrow(), "label": labels})
    pq.write_table(table, path, row_group_size=2000)


def epoch(
    file: pq.ParquetFile, labels: Int[np.ndarray, " sets"], mesh: Mesh, key: PRNGKeyArray
) -> Iterator[tuple[Ragged, Int[Array, "devices rows"]]]:
    """Yields each batch, split between the devices, and its labels.

    The empty rows that fill up a batch get the label -1.
    """
    groups = (file.read_row_group(i, ["points"])["points"] for i in range(file.num_row_groups))
    source = map(Ragged.from_arrow, groups)
    for batch, in_file in ragged.batches(source, num_rows=NUM_ROWS, capacity=CAPACITY, key=key):
        # Each device gets a few spare slots, because whole rows do not always split evenly.
        rows, slots = NUM_ROWS // DEVICES, CAPACITY // DEVICES + CAPACITY // 32
        stack, in_batch = ragged.shard(batch, mesh, "data", num_rows=rows, capacity=slots)
        # The devices have exactly as many rows as the batch, so `in_batch` never holds NO_ROW.
        chosen = np.asarray(in_file)[np.asarray(in_batch)]
        found = np.where(chosen == ragged.NO_ROW, -1, labels.take(chosen, mode="clip"))
        yield stack, jax.device_put(found, in_batch.sharding)


def train(path: Path, epochs: int) -> SetClassifier:
    devices = jax.devices() if jax.device_count() >= DEVICES else jax.devices("cpu")
    mesh = jax.make_mesh((DEVICES,), ("data",), devices=devices[:DEVICES])
    file = pq.ParquetFile(path)
    labels = file.read(["label"])["label"].to_numpy().astype(np.int32)
    weights, static = eqx.partition(SetClassifier(jax.random.key(0)), eqx.is_array)
    optimiser = optax.adam(1e-2)

    @functools.partial(
        jax.shard_map, mesh=mesh, in_specs=(P(), P("data"), P("data")), out_specs=P()
    )
    def objective(weights: Any, stack: Ragged, labels: Array) -> tuple[Array, Array]:
        (sets,), (labels,) = ragged.unstack(stack), labels
        # Each device takes its own copy, so that the gradients are summed once, at the end.
        model = eqx.combine(jax.lax.pcast(weights, "data", to="varying"), static)
        logits, real = model(sets), labels >= 0
        losses = optax.sigmoid_binary_cross_entropy(logits, labels == 1)
        terms = jnp.stack([losses, (logits > 0) == labels, real])
        loss, right, count = jax.lax.psum(terms.sum(1, where=real[None]), "data")
        return loss / count, jnp.stack([loss, right, count])

    @jax.jit
    def step(weights: Any, state: Any, stack: Ragged, labels: Array) -> tuple[Any, Any, Array]:
        gradient, totals = jax.grad(objective, has_aux=True)(weights, stack, labels)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(weights, updates), state, totals

    # The step returns copies on every device. Start with such copies, or it would compile twice.
    weights, state = jax.device_put((weights, optimiser.init(weights)), NamedSharding(mesh, P()))
    compiled = []

    def listen(event: str, duration_secs: float, **details: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            compiled.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    for i, key in enumerate(jax.random.split(jax.random.key(1), epochs), start=1):
        totals = np.zeros(3)
        with tqdm(total=len(labels), desc=f"epoch {i}", unit=" sets") as bar:
            for stack, batch_labels in epoch(file, labels, mesh, key):
                weights, state, found = step(weights, state, stack, batch_labels)
                totals += np.asarray(found)
                bar.update(int(totals[2]) - bar.n)
        loss, accuracy = totals[:2] / totals[2]
        print(f"epoch {i}: {totals[2]:.0f} sets, loss {loss:.3f}, accuracy {accuracy:.3f}")
    print(f"{mesh.size} devices; compilations of the step: {compiled.count('jit(step)')}")
    return eqx.combine(jax.device_get(weights), static)


def plot(model: SetClassifier, source: Path, path: str) -> None:
    """Draws the first five sets of the file."""
    first = next(pq.ParquetFile(source).iter_batches(5))
    sets, labels = Ragged.from_arrow(first["points"]), first["label"].to_pylist()
    chances = jax.nn.sigmoid(eqx.filter_jit(model)(sets))
    with figure(path, (10, 2.3), ncols=5) as axes:
        for ax, points, label, chance in zip(axes, sets, labels, chances, strict=False):
            ax.plot(points["x"], points["y"], ".", c=f"C{label:d}")
            ax.set(title=f"label {label:d}, P(1) = {chance:.2f}", xticks=[], yticks=[])
            ax.axis("equal")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--file", type=Path, help="a Parquet file to train on")
    parser.add_argument("--sets", type=int, default=40_000, help="how many to generate")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    jax.config.update("jax_num_cpu_devices", DEVICES)
    with tempfile.TemporaryDirectory() as folder:
        path = args.file or Path(folder) / "sets.parquet"
        if args.file is None:
            generate(path, args.sets)
        plot(train(path, args.epochs), path, args.plot)


if __name__ == "__main__":
    main()
