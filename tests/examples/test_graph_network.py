"""The graph network: its task, its messages against a loop over edges, and its training."""

import re

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ragged
from examples import graph_network as example

from ..harness import run_script

pytestmark = pytest.mark.slow


def dense(layer, x):
    return np.asarray(layer.weight, float) @ x + np.asarray(layer.bias, float)


def mlp(network, *inputs):
    first, second = network.layers
    return dense(second, np.maximum(dense(first, np.concatenate(inputs)), 0))


def logit_by_loops(model, graph):
    nodes = np.asarray(model.colours.weight, float)[graph["colour"]]
    for layer in model.layers:
        received = np.zeros_like(nodes)
        for i, neighbours in enumerate(graph["neighbours"]):
            for j in neighbours:
                received[i] += mlp(layer.message, nodes[j], nodes[i])
        nodes = nodes + [mlp(layer.update, *parts) for parts in zip(nodes, received, strict=True)]
    return dense(model.decide, nodes.sum(axis=0)).item()


def test_a_graph_gets_the_same_logit_in_a_shuffled_batch_as_by_loops():
    rng, model = np.random.default_rng(0), example.GraphNetwork(jax.random.key(0))
    graphs = [example.draw_graph(rng, i % 2 == 0) for i in range(20)]
    assert any([] in graph["neighbours"] for graph in graphs)
    data = ragged.Ragged.from_rows(graphs, levels={"colour": 1, "neighbours": 2})

    found, predict = np.full(len(graphs), np.nan), eqx.filter_jit(model)
    for batch, rows in ragged.batches(data, num_rows=6, capacity=(48, 96), key=jax.random.key(1)):
        real = np.asarray(rows) != ragged.NO_ROW
        found[np.asarray(rows)[real]] = np.asarray(predict(batch))[real]
    assert_allclose(found, [logit_by_loops(model, graph) for graph in graphs], rtol=0, atol=1e-4)


def test_it_learns_from_the_edges_and_compiles_once(tmp_path):
    output = run_script("examples/graph_network.py", "--graphs=5000", "--epochs=3", cwd=tmp_path)
    assert "compilations of the step: 1\n" in output
    unseen, with_colours_moved = map(float, re.findall(r"accuracy on .*: (\S+)", output))
    assert unseen > 0.95 and with_colours_moved < 0.65
    assert (tmp_path / "graph_network.png").stat().st_size > 0
