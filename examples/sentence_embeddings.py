"""Sentence embeddings from the pretrained all-MiniLM-L6-v2, with no padding and no mask.

The weights (90 MB, Apache-2.0) are fetched from Hugging Face on the first run. For each
sentence, the script prints the other sentence that is closest in meaning.
"""

import json
import textwrap
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from _common import figure, make_parser
from huggingface_hub import hf_hub_download
from jaxtyping import Array, Float
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import ragged
from ragged import Ragged

NAME = "sentence-transformers/all-MiniLM-L6-v2"
NUM_ROWS, CAPACITY = 32, 512
SENTENCES = [
    "The train to the coast leaves at nine.",
    "Knead the dough until it is smooth, cover it with a cloth, and let it rise for an hour.",
    "Our cat sleeps all day.",
    "Which platform does the morning express depart from?",
    "How do I bake bread?",
    "The kitten has been napping on the windowsill since breakfast and will not be moved.",
]


class Weights:
    """Makes Equinox layers from the checkpoint's arrays."""

    def __init__(self, name: str) -> None:
        self.config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
        self._arrays = load_file(hf_hub_download(name, "model.safetensors"))

    def array(self, name: str) -> Array:
        return jnp.asarray(self._arrays[name])

    def _load(self, layer: Any, name: str) -> Any:
        arrays = self.array(f"{name}.weight"), self.array(f"{name}.bias")
        return eqx.tree_at(lambda layer: (layer.weight, layer.bias), layer, arrays)

    def linear(self, name: str) -> eqx.nn.Linear:
        outputs, inputs = self._arrays[f"{name}.weight"].shape
        shapes = eqx.filter_eval_shape(eqx.nn.Linear, inputs, outputs, key=jax.random.key(0))
        return self._load(shapes, name)

    def norm(self, name: str) -> eqx.nn.LayerNorm:
        size, eps = self.config["hidden_size"], self.config["layer_norm_eps"]
        return self._load(eqx.nn.LayerNorm(size, eps), f"{name}.LayerNorm")


class Layer(eqx.Module):
    query: eqx.nn.Linear
    key: eqx.nn.Linear
    value: eqx.nn.Linear
    merge: eqx.nn.Linear
    first_norm: eqx.nn.LayerNorm
    widen: eqx.nn.Linear
    narrow: eqx.nn.Linear
    second_norm: eqx.nn.LayerNorm
    heads: int = eqx.field(static=True)
    longest: int = eqx.field(static=True)

    def __init__(self, weights: Weights, name: str) -> None:
        self.query = weights.linear(f"{name}.attention.self.query")
        self.key = weights.linear(f"{name}.attention.self.key")
        self.value = weights.linear(f"{name}.attention.self.value")
        self.merge = weights.linear(f"{name}.attention.output.dense")
        self.first_norm = weights.norm(f"{name}.attention.output")
        self.widen = weights.linear(f"{name}.intermediate.dense")
        self.narrow = weights.linear(f"{name}.output.dense")
        self.second_norm = weights.norm(f"{name}.output")
        self.heads = weights.config["num_attention_heads"]
        self.longest = weights.config["max_position_embeddings"]

    def __call__(self, tokens: Ragged) -> Ragged:
        def project(linear: eqx.nn.Linear) -> Ragged:
            return tokens.map(lambda x: linear(x).reshape(self.heads, -1))

        def update(x: Array, attended: Array) -> Array:
            x = self.first_norm(x + self.merge(attended.ravel()))
            return self.second_norm(x + self.narrow(jax.nn.gelu(self.widen(x), approximate=False)))

        q, k, v = project(self.query), project(self.key), project(self.value)
        return tokens.map(update, ragged.attention(q, k, v, max_length=self.longest))


class Encoder(eqx.Module):
    words: Float[Array, "vocabulary width"]
    places: Float[Array, "longest width"]
    segment: Float[Array, " width"]
    norm: eqx.nn.LayerNorm
    layers: list[Layer]

    def __init__(self, weights: Weights) -> None:
        self.words = weights.array("embeddings.word_embeddings.weight")
        self.places = weights.array("embeddings.position_embeddings.weight")
        self.segment = weights.array("embeddings.token_type_embeddings.weight")[0]
        self.norm = weights.norm("embeddings")
        count = weights.config["num_hidden_layers"]
        self.layers = [Layer(weights, f"encoder.layer.{i}") for i in range(count)]

    def __call__(self, ids: Ragged) -> Float[Array, "sentences width"]:
        """The mean of each sentence's last hidden states."""

        def embed(word: Array, place: Array) -> Array:
            return self.norm(self.words[word] + self.places[place] + self.segment)

        tokens = ids.map(embed, ids.with_values(ids.positions))
        for layer in self.layers:
            tokens = layer(tokens)
        return tokens.mean(fill=0)


def tokenise(sentences: list[str]) -> Ragged:
    tokenizer = Tokenizer.from_pretrained(NAME)
    tokenizer.padding = tokenizer.truncation = None
    return Ragged.from_rows([found.ids for found in tokenizer.compile().encode_batch(sentences)])


def embed_all(model: Encoder, ids: Ragged) -> Float[np.ndarray, "sentences width"]:
    """Every batch has one shape, so the model compiles once for any number of sentences."""
    run, out = eqx.filter_jit(model), np.zeros((len(ids), len(model.segment)), np.float32)
    for batch, rows in ragged.batches(ids, num_rows=NUM_ROWS, capacity=CAPACITY):
        real = np.asarray(rows) != ragged.NO_ROW
        out[np.asarray(rows)[real]] = np.asarray(run(batch))[real]
    return out


def plot(cosines: Float[np.ndarray, "n n"], sentences: list[str], path: str) -> None:
    names = [f"{textwrap.shorten(s, 50, placeholder='…')}  {i}" for i, s in enumerate(sentences)]
    with figure(path, (8.5, 3.4)) as ax:
        ax.figure.colorbar(ax.imshow(cosines, cmap="Blues"), label="cosine similarity")
        ax.set_xticks(range(len(names)))
        ax.set_yticks(range(len(names)), names, parse_math=False)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="two or more")
    args = parser.parse_args()
    sentences = args.sentences
    if len(sentences) < 2:
        parser.error("pass at least two sentences, each in quotes")

    vectors = embed_all(Encoder(Weights(NAME)), tokenise(sentences))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, -np.inf)
    for sentence, row in zip(sentences, cosines, strict=True):
        print(f"{sentence}\n    {row.max():.2f}  {sentences[row.argmax()]}")
    plot(vectors @ vectors.T, sentences, args.plot)


if __name__ == "__main__":
    main()
