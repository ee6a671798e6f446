"""The pretrained encoder against answers from PyTorch, and the encoder-decoder's training."""

import re

import equinox as eqx
import jax
import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose

from examples import sentence_embeddings as minilm
from ragged import Ragged

from ..conftest import skip_outside_ci
from ..harness import ROOT, portable_in_sweep, run_script

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def downloaded():
    try:
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            hf_hub_download(minilm.NAME, name)
    except Exception as error:
        skip_outside_ci(f"The weights of {minilm.NAME} cannot be had: {error}")


@portable_in_sweep
def test_minilm_gives_the_reference_embeddings_and_gradient(downloaded, dataset, backend):
    data = dataset("minilm")

    @eqx.filter_jit
    @eqx.filter_grad
    def slope(weight, model, ids):
        model = eqx.tree_at(lambda model: model.layers[0].query.weight, model, weight)
        return (model(ids) * data["probe"]).sum()

    with jax.enable_x64(False):
        model = minilm.Encoder(minilm.Weights(minilm.NAME))
        ids = Ragged.from_lengths(data["ids"], data["lengths"])
        assert_allclose(minilm.embed_all(model, ids), data["ref_mean"], rtol=0, atol=1e-5)
        found = slope(model.layers[0].query.weight, model, ids)
    assert_allclose(found[:32], data["ref_grad_query0"], rtol=0, atol=1e-4)


def test_the_script_pairs_sentences_by_meaning(downloaded, tmp_path):
    closest = run_script("examples/sentence_embeddings.py", cwd=tmp_path).splitlines()[1::2]
    expected = [minilm.SENTENCES[i] for i in (3, 4, 5, 0, 1, 2)]
    assert [line.split(maxsplit=1)[1] for line in closest] == expected
    assert (tmp_path / "sentence_embeddings.png").stat().st_size > 0


def test_the_encoder_decoder_learns_and_compiles_once(tmp_path):
    output = run_script("examples/encoder_decoder.py", "--pairs=4000", "--epochs=3", cwd=tmp_path)
    first, _, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 2 and "compilations of the step: 1\n" in output
    # A decoder that could see later tokens would have a low loss too, but could not write.
    assert int(re.findall(r"exactly right: (\d+) of 200", output)[0]) > 100
    assert (tmp_path / "encoder_decoder.png").stat().st_size > 0


@pytest.mark.parametrize("name", ["sentence_embeddings", "encoder_decoder", "graph_network"])
def test_the_examples_touch_no_buffer(name):
    assert not re.search(r"\.(values|offsets)\b", (ROOT / f"examples/{name}.py").read_text())
