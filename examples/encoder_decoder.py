"""Trains a small encoder-decoder on a made-up task, with no padding and one compilation.

The source is a list of digits. The target is its even digits, sorted, so it has a length of its
own and may be empty.
"""

from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
from _common import figure, make_parser
from jaxtyping import Array, PRNGKeyArray
from tqdm import tqdm

import ragged
from ragged import Ragged

START, END, VOCABULARY = 10, 11, 12
WIDTH, HEADS, LONGEST = 64, 4, 16
NUM_ROWS, CAPACITY = 64, {"source": 448, "target": 224}
Key = PRNGKeyArray | None


class Attention(eqx.Module):
    query: eqx.nn.Linear
    key_and_value: eqx.nn.Linear
    merge: eqx.nn.Linear

    def __init__(self, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.query = eqx.nn.Linear(WIDTH, WIDTH, key=keys[0])
        self.key_and_value = eqx.nn.Linear(WIDTH, 2 * WIDTH, key=keys[1])
        self.merge = eqx.nn.Linear(WIDTH, WIDTH, key=keys[2])

    def __call__(self, tokens: Ragged, context: Ragged, causal: bool = False) -> Ragged:
        q = tokens.map(lambda x: self.query(x).reshape(HEADS, -1))
        both = context.map(lambda x: self.key_and_value(x).reshape(2, HEADS, -1))
        attended = ragged.attention(q, both[:, :, 0], both[:, :, 1], causal=causal)
        return attended.map(lambda x: self.merge(x.ravel()))


class Block(eqx.Module):
    """A transformer layer. With `cross` it is the decoder's, and also attends to the source."""

    own: Attention
    cross: Attention | None
    mlp: eqx.nn.MLP
    norm: eqx.nn.LayerNorm
    dropout: eqx.nn.Dropout

    def __init__(self, cross: bool, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.own, self.cross = Attention(keys[0]), Attention(keys[1]) if cross else None
        self.mlp = eqx.nn.MLP(WIDTH, WIDTH, 2 * WIDTH, depth=1, key=keys[2])
        self.norm = eqx.nn.LayerNorm(WIDTH, use_weight=False, use_bias=False)
        self.dropout = eqx.nn.Dropout(0.1)

    def __call__(self, tokens: Ragged, memory: Ragged | None, key: Key) -> Ragged:
        normed = tokens.map(self.norm)
        tokens += self.own(normed, normed, causal=self.cross is not None)
        if self.cross is not None:
            tokens += self.cross(tokens.map(self.norm), memory)
        return tokens + tokens.map(self.norm).map(self.mlp).map(self.dropout, key=key)


class EncoderDecoder(eqx.Module):
    words: eqx.nn.Embedding
    places: eqx.nn.Embedding
    encoder: Block
    decoder: Block
    predict: eqx.nn.Linear

    def __init__(self, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 5)
        self.words = eqx.nn.Embedding(VOCABULARY, WIDTH, key=keys[0])
        self.places = eqx.nn.Embedding(LONGEST + 1, WIDTH, key=keys[1])
        self.encoder, self.decoder = Block(False, keys[2]), Block(True, keys[3])
        self.predict = eqx.nn.Linear(WIDTH, VOCABULARY, key=keys[4])

    def __call__(self, source: Ragged, written: Ragged, key: Key = None) -> Ragged:
        """For each token that has been written, the logits of the next."""
        first, second = (None, None) if key is None else jax.random.split(key)
        # The source needs no positions, because its order does not change the answer.
        memory = self.encoder(source.map(self.words), None, first)
        tokens = written.map(self.words) + written.with_values(written.positions).map(self.places)
        return self.decoder(tokens, memory, second).map(self.predict)


def make_data(count: int, seed: int) -> dict[str, Ragged]:
    rng = np.random.default_rng(seed)
    lengths = np.minimum(1 + rng.geometric(0.2, count), LONGEST)
    source = Ragged.from_lengths(rng.integers(0, 10, lengths.sum()), lengths)
    return {"source": source, "target": source.filter(source % 2 == 0).sort()}


def loss_of(model: EncoderDecoder, batch: dict[str, Ragged], rows: Array, key: Key) -> Array:
    written = ragged.concat([START, batch["target"]], axis=1)
    wanted = ragged.concat([batch["target"], END], axis=1)
    logits = model(batch["source"], written, key)
    losses = logits.map(optax.softmax_cross_entropy_with_integer_labels, wanted)
    # The empty rows that fill up a batch got a start token too, so leave them out.
    return losses.mean(axis=None, where=losses.broadcast(rows != ragged.NO_ROW))


@eqx.filter_jit
def translate(model: EncoderDecoder, source: Ragged) -> Ragged:
    """Writes the likeliest token at each step, and keeps what comes before the first end token."""

    def write(i: Array, written: Ragged) -> Ragged:
        best = model(source, written).last().argmax(axis=1, keepdims=True)
        return ragged.concat([written, best], axis=1).with_capacity(written.capacity)

    start = ragged.concat([START, source[:, :0]], axis=1).with_capacity(len(source) * (LONGEST + 1))
    written = jax.lax.fori_loop(0, LONGEST, write, start)[:, 1:]
    return written.filter((written == END).cumsum() == 0)


def train(data: dict[str, Ragged], epochs: int) -> tuple[EncoderDecoder, list[float]]:
    """The trained model, and the loss at each step."""
    model, optimiser, traces = EncoderDecoder(jax.random.key(0)), optax.adam(3e-3), []
    state = optimiser.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(model: EncoderDecoder, state: Any, batch: Any, rows: Array, key: Key) -> Any:
        traces.append(None)  # This line runs only when JAX compiles the step.
        key, for_dropout = jax.random.split(key)
        loss, gradient = eqx.filter_value_and_grad(loss_of)(model, batch, rows, for_dropout)
        updates, state = optimiser.update(gradient, state)
        return eqx.apply_updates(model, updates), state, key, loss

    key, *orders = jax.random.split(jax.random.key(1), epochs + 1)
    history = []
    for epoch, order in enumerate(orders, start=1):
        losses = []
        with tqdm(total=len(data["source"]), desc=f"epoch {epoch}", unit=" pairs") as bar:
            for batch, rows in ragged.batches(
                data, num_rows=NUM_ROWS, capacity=CAPACITY, key=order
            ):
                model, state, key, loss = step(model, state, batch, rows, key)
                losses.append(float(loss))
                bar.update(np.count_nonzero(np.asarray(rows) != ragged.NO_ROW))
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}")
        history += losses
    print(f"compilations of the step: {len(traces)}")
    return eqx.nn.inference_mode(model), history


def plot(losses: list[float], lengths: np.ndarray, right: np.ndarray, path: str) -> None:
    with figure(path, (9, 3.2), ncols=2) as (training, testing):
        training.semilogy(losses, lw=0.7)
        training.set(title="Training", xlabel="step", ylabel="loss")
        groups, edges = [lengths[right], lengths[~right]], np.arange(lengths.max() + 2) - 0.5
        testing.hist(groups, edges, stacked=True, rwidth=0.8, label=["exactly right", "wrong"])
        testing.set(title="Unseen pairs", xlabel="digits in the target", ylabel="pairs")
        testing.legend()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--pairs", type=int, default=20_000, help="how many to train on")
    parser.add_argument("--epochs", type=int, default=4)
    args = parser.parse_args()

    model, losses = train(make_data(args.pairs, seed=0), args.epochs)
    unseen = make_data(200, seed=1)
    found = translate(model, unseen["source"]).to_list()
    for source, output in zip(unseen["source"][:4].to_list(), found, strict=False):
        print(f"{source} -> {output}")
    right = np.array([a == b for a, b in zip(found, unseen["target"].to_list(), strict=True)])
    print(f"exactly right: {right.sum()} of {len(found)} unseen pairs")
    plot(losses, np.asarray(unseen["target"].lengths), right, args.plot)


if __name__ == "__main__":
    main()
