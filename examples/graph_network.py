"""Trains a graph network on small graphs, with no padding to a largest graph and one compilation.

Each node has a colour. The network must say whether any edge joins two nodes of the same colour.
The colours are drawn in the same way for both answers, so only the edges can tell.

The data is nested: each graph has a row of nodes, and each node has a row of neighbours. A
neighbour is a position among the nodes of its own graph, so graphs can be shuffled and batched
with no renumbering.
"""

import itertools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from _common import figure, make_parser
from jaxtyping import Array, Float, Int, PRNGKeyArray
from tqdm import tqdm

import ragged
from ragged import Ragged

COLOURS, WIDTH, LAYERS = 4, 32, 2
# The most that one batch holds. An edge counts twice, because each of its ends lists the other.
GRAPHS, NODES, EDGES = 64, 640, 1536
Data = dict[str, Any]


class Layer(eqx.Module):
    """Each node adds up one message from each of its neighbours."""

    message: eqx.nn.MLP
    update: eqx.nn.MLP

    def __init__(self, key: PRNGKeyArray) -> None:
        first, second = jax.random.split(key)
        self.message = eqx.nn.MLP(2 * WIDTH, WIDTH, WIDTH, depth=1, key=first)
        self.update = eqx.nn.MLP(2 * WIDTH, WIDTH, WIDTH, depth=1, key=second)

    def __call__(
        self, nodes: Float[Ragged, "graphs _ width"], neighbours: Int[Ragged, "graphs _ _"]
    ) -> Float[Ragged, "graphs _ width"]:
        senders = nodes.pick(neighbours)  # For each node, the states of its neighbours.
        # `map` repeats each node's own state for each of its neighbours.
        messages = senders.map(lambda *ends: self.message(jnp.concatenate(ends)), nodes)
        received = messages.sum(axis=2)
        return nodes + nodes.map(lambda *parts: self.update(jnp.concatenate(parts)), received)


class GraphNetwork(eqx.Module):
    colours: eqx.nn.Embedding
    layers: list[Layer]
    decide: eqx.nn.Linear

    def __init__(self, key: PRNGKeyArray) -> None:
        first, last, *keys = jax.random.split(key, LAYERS + 2)
        self.colours = eqx.nn.Embedding(COLOURS, WIDTH, key=first)
        self.layers = [Layer(key) for key in keys]
        self.decide = eqx.nn.Linear(WIDTH, "scalar", key=last)

    def __call__(self, graphs: Ragged) -> Float[Array, " graphs"]:
        """One logit per graph."""
        nodes = graphs["colour"].map(self.colours)
        for layer in self.layers:
            nodes = layer(nodes, graphs["neighbours"])
        return jax.vmap(self.decide)(nodes.sum())


def draw_graph(rng: np.random.Generator, clashes: bool) -> dict[str, list[Any]]:
    """A random graph, in which a node may have no neighbours.

    If `clashes` is true, exactly one edge joins two nodes of one colour. Otherwise none does.
    """
    size = rng.integers(COLOURS + 1, 17)
    colour = rng.permutation(np.arange(size) % COLOURS).tolist()
    pairs = rng.permutation(list(itertools.combinations(range(size), 2))).tolist()
    edges = [(i, j) for i, j in pairs if colour[i] != colour[j]][: rng.integers(3, 2 * size)]
    if clashes:
        edges[0] = next((i, j) for i, j in pairs if colour[i] == colour[j])
    neighbours: list[list[int]] = [[] for _ in colour]
    for i, j in sorted(edges):
        neighbours[i].append(j)
        neighbours[j].append(i)
    return {"colour": colour, "neighbours": neighbours}


def make_data(count: int, seed: int) -> Data:
    rng = np.random.default_rng(seed)
    labels = rng.random(count) < 0.5
    rows = [draw_graph(rng, label) for label in labels]
    return {
        "graphs": Ragged.from_rows(rows, levels={"colour": 1, "neighbours": 2}),
        "label": labels,
    }


def loss_of(model: GraphNetwork, batch: Data, rows: Array) -> Float[Array, ""]:
    losses = optax.sigmoid_binary_cross_entropy(model(batch["graphs"]), batch["label"])
    return losses.mean(where=rows != ragged.NO_ROW)  # Empty graphs fill up a batch.


def train(data: Data, epochs: int) -> GraphNetwork:
    model, optimiser, traces = GraphNetwork(jax.random.key(0)), optax.adam(3e-3), []
    state = optimiser.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(model: GraphNetwork, state: Any, batch: Data, rows: Array) -> Any:
        traces.append(None)  # This line runs only when JAX compiles the step.
        loss, gradient = eqx.filter_value_and_grad(loss_of)(model, batch, rows)
        updates, state = optimiser.update(gradient, state)
        return eqx.apply_updates(model, updates), state, loss

    for epoch, key in enumerate(jax.random.split(jax.random.key(1), epochs), start=1):
        batches = ragged.batches(data, num_rows=GRAPHS, capacity=(NODES, EDGES), key=key)
        losses = []
        for batch, rows in tqdm(batches, desc=f"epoch {epoch}", unit=" batches"):
            model, state, loss = step(model, state, batch, rows)
            losses.append(float(loss))
        print(f"epoch {epoch}: {len(losses)} batches, loss {np.mean(losses):.3f}")
    print(f"compilations of the step: {len(traces)}")
    return model


def plot(graphs: Ragged, chances: Float[Array, " graphs"], path: str) -> None:
    """Draws the first five graphs. An edge that joins equal colours is thick."""
    rows = graphs["colour"].to_list(), graphs["neighbours"].to_list(), chances.tolist()
    with figure(path, (10, 2.3), ncols=5) as axes:
        for ax, colour, neighbours, chance in zip(axes, *rows, strict=False):
            at = np.exp(2j * np.pi * np.arange(len(colour)) / len(colour))
            for i, j in ((i, j) for i, row in enumerate(neighbours) for j in row if i < j):
                style = {"c": "k", "lw": 3} if colour[i] == colour[j] else {"c": "silver", "lw": 1}
                ax.plot(at[[i, j]].real, at[[i, j]].imag, **style)
            ax.scatter(at.real, at.imag, s=90, c=[f"C{c}" for c in colour], zorder=3)
            ax.set(title=f"P(clash) = {chance:.2f}", aspect="equal")
            ax.margins(0.1)
            ax.set_axis_off()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--graphs", type=int, default=8000, help="how many to train on")
    parser.add_argument("--epochs", type=int, default=4)
    args = parser.parse_args()

    model = eqx.filter_jit(train(make_data(args.graphs, seed=0), args.epochs))
    unseen = make_data(1000, seed=1)
    graphs = unseen["graphs"]
    # Moving the colours to other nodes should spoil the answers, if the model reads the edges.
    mixed = graphs.with_fields(colour=graphs["colour"].flip())
    for name, shown in {
        "unseen graphs": graphs,
        "the same with their colours moved": mixed,
    }.items():
        print(f"accuracy on {name}: {np.mean((model(shown) > 0) == unseen['label']):.3f}")
    plot(graphs, jax.nn.sigmoid(model(graphs)), args.plot)


if __name__ == "__main__":
    main()
