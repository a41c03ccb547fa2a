"""A model that ends its replies with another token than its tokenizer's EOS."""

import pytest
import torch
from transformers import AddedToken, GenerationConfig

from lorakiln import Engine
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.augmentation.backends.base import LLMRequest
from lorakiln.maintenance.export import export_document
from lorakiln.models.chat import Chat, Sample
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.model import PackedModel
from lorakiln.training.trainer import Trainer
from tests import tiny
from tests.augmentation.test_backends import encoder_decoder, ignore, local
from tests.training.test_trainer import CHAT, recipe

QUESTION = "Who is the keeper?"
SAID, _ = tiny.greedy([tiny.causal_model()], [1], CHAT.prompt(QUESTION))


@pytest.fixture(params=["generation_config.json", "config.json"])
def folder(request, tmp_path):
    """Holds the tiny model, whose third token in reply to QUESTION is declared to end a reply."""
    model = tiny.causal_model(eos_token_id=[2, SAID[2]])
    if request.param != "config.json":
        model.config.eos_token_id = 2
    tiny.save(model, tmp_path / "model")
    if request.param == "config.json":
        (tmp_path / "model" / "generation_config.json").unlink()
    return tmp_path / "model"


def test_an_answer_and_an_export_end_at_any_end_token(folder, bake, corpus, store, tmp_path):
    bake(corpus, store, {"base.model": str(folder)})
    found = Engine(store, precision="float32").ask(QUESTION, "closed-book")
    assert found.answer == CHAT.decode(SAID[:2]).strip()
    export_document(SnapshotView(store), "lamp.txt", tmp_path / "out")
    assert GenerationConfig.from_pretrained(tmp_path / "out").eos_token_id == [2, SAID[2]]


def test_a_causal_augmenter_ends_at_any_end_token(folder):
    (reply,) = local(folder).generate([LLMRequest(QUESTION, 9, None)], ignore)
    assert (reply.text, reply.complete) == (CHAT.decode(SAID[:2]).strip(), True)


@pytest.mark.parametrize("kind", ["flan", "mt5"])
def test_a_sequence_to_sequence_augmenter_ends_at_any_end_token(kind, tmp_path):
    model = encoder_decoder(kind)
    said = model.generate(torch.tensor([tiny.tokenizer().encode(QUESTION)]), max_new_tokens=1)
    model.generation_config.eos_token_id = [2, said[0, -1].item()]
    (reply,) = local(tiny.save(model, tmp_path)).generate([LLMRequest(QUESTION, 9, None)], ignore)
    assert (reply.tokens, reply.complete) == (1, True)


def test_recall_counts_an_answer_that_any_end_token_ends(folder):
    chat, prompt = Chat.load(folder), CHAT.prompt(QUESTION)
    pair = CHAT.pair(QUESTION, "")
    ended, cut = (
        Sample((*prompt, *SAID[:n], CHAT.end_of_turn), len(prompt)) for n in (2, 4)
    )  # decoding never gets past the third token
    datasets = [AdapterDataset([pair], [], 0, [each]) for each in (ended, cut)]
    model = PackedModel.at("float32", tiny.causal_model(), chat)
    trained = Trainer(model, recipe(learning_rate=1e-9), None).fit(datasets, ignore)
    assert {n: fit.recall for n, _, fit in trained} == {0: 1, 1: 0}


@pytest.mark.parametrize("special", [False, True])
def test_the_templates_end_of_turn_ends_a_reply_even_if_it_is_not_special(special):
    tokenizer = tiny.tokenizer(tiny.CHATML.replace("<|end|>", "<|over|>"))
    tokenizer.add_tokens([AddedToken("<|over|>", special=special)], special_tokens=special)
    assert set(Chat(tokenizer).stop_tokens) == {2, tokenizer.convert_tokens_to_ids("<|over|>")}
