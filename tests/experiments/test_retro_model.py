"""RETRO's cross-attention, on tiny models."""

import pytest
import torch
from transformers import AutoModelForCausalLM, DynamicCache

from lorakiln.experiments.retro.model import Chunk, RetroModel
from lorakiln.schemas.errors import ConfigError
from tests import tiny

FAMILIES = [name for name in tiny.ARCHITECTURES if name != "gemma2"]  # it caps its attention
TOKENS = list(range(20, 44))
CHUNKS = [Chunk(8, ["Oskar rows.", "Zuzu keeps bees."]), Chunk(16, ["Mirela trims lamps."])]


@pytest.fixture(scope="module")
def model(base_model):
    return RetroModel(base_model)


@pytest.fixture(scope="module")
def weights(model):
    noise = torch.randn(model.initial().shape, generator=torch.Generator().manual_seed(1))
    return model.initial() + 0.05 * noise


@pytest.mark.parametrize("family", FAMILIES)
def test_with_its_gate_shut_the_model_is_exactly_the_base(family, tmp_path):
    folder = tiny.save(tiny.family(family), tmp_path)
    model, base = RetroModel(folder), AutoModelForCausalLM.from_pretrained(folder)
    expected = base(torch.tensor([TOKENS])).logits
    assert torch.equal(model.logits(model.initial(gate=0), [TOKENS], [CHUNKS]), expected)
    assert not torch.allclose(model.logits(model.initial(), [TOKENS], [CHUNKS]), expected)


@pytest.mark.parametrize("family", ["gemma2", "gpt2", "bloom", "mamba", "granitemoehybrid"])
def test_a_base_that_it_cannot_extend_is_refused(family, tmp_path):
    with pytest.raises(ConfigError, match=f"rotary positions.* this is a {family}"):
        RetroModel(tiny.save(tiny.family(family), tmp_path))


@pytest.mark.parametrize("changed", range(len(CHUNKS)))
def test_no_token_sees_the_neighbours_of_its_own_or_a_later_chunk(model, weights, changed):
    other = list(CHUNKS)
    other[changed] = Chunk(end := CHUNKS[changed].end, ["The harbour has a keeper."])
    one, two = (model.logits(weights, [TOKENS], [chunks])[0] for chunks in (CHUNKS, other))
    torch.testing.assert_close(one[:end], two[:end])
    assert (one[end] - two[end]).abs().max() > 1e-2


def test_a_sample_sees_no_neighbour_of_its_batch_mate(model, weights):
    mate = [Chunk(2, ["The harbour has a keeper."])]
    together = model.logits(weights, [TOKENS[:20], TOKENS], [CHUNKS, mate])[0, :20]
    torch.testing.assert_close(together, model.logits(weights, [TOKENS[:20]], [CHUNKS])[0])


@pytest.mark.parametrize("family", ["llama", "mistral"])  # whose window slides
def test_decoding_with_a_cache_gives_the_logits_of_training(family, tmp_path):
    model = RetroModel(tiny.save(tiny.family(family), tmp_path))
    weights, cache = model.initial(), DynamicCache()
    steps = [
        model.logits(weights, [TOKENS[:n]], [CHUNKS], n - 1, cache)[0, 0] for n in range(10, 25)
    ]
    whole = model.logits(weights, [TOKENS], [CHUNKS], 9)[0]
    torch.testing.assert_close(torch.stack(steps), whole, atol=1e-4, rtol=1e-4)
