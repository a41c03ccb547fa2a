from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForQuestionAnswering

from lorakiln import ConfigError
from lorakiln.augmentation.backends import reader
from lorakiln.augmentation.backends.base import Reading
from lorakiln.augmentation.backends.choice import load_reader
from lorakiln.augmentation.backends.reader import ExtractiveReader
from lorakiln.maintenance.pairs import list_pairs
from lorakiln.models.hardware import best_device, prefers_int8
from lorakiln.models.ops.native import kernels_for
from lorakiln.models.span_reader import SpanReader
from lorakiln.schemas.settings import resolve
from tests import corpora, tiny

CASES = [
    ("Which harbour?", "The harbour boats are small."),
    ("Who keeps the lamp?", "The lamp Voss lit in the harbour."),
    ("Which small?", "The harbour has small boats."),
    ("Which boats?", "Boats sail in the harbour."),
]


@pytest.fixture
def folder(config):
    return Path(config["ask.reader"])


def test_answers_are_those_of_one_question_at_a_time(folder, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_TOKENS", 24)
    alone = SpanReader(folder)
    spans = [(text, alone.read(question, text)[0].spans[0]) for question, text in CASES]
    expected = [text[span.start : span.end] for text, span in spans]
    assert len(set(expected)) > 2
    assert [each.answer for each in ExtractiveReader(folder, "float32")(CASES)] == expected


def test_a_text_without_an_answer_gives_none(folder, monkeypatch):
    read = ExtractiveReader(folder, "float32")
    assert read([]) == []
    assert read([("Which harbour?", "")]) == [Reading("")]
    monkeypatch.setattr(reader, "MIN_LOG_ODDS", 1e9)
    assert read(CASES[:1]) == [Reading("")]


@pytest.mark.parametrize(("margin", "is_sure"), [(-1, True), (1, False)])
def test_an_answer_is_sure_by_its_odds(folder, monkeypatch, margin, is_sure):
    scores, _ = SpanReader(folder).read(*CASES[0])
    monkeypatch.setattr(reader, "SURE_LOG_ODDS", scores.log_odds + margin)
    assert ExtractiveReader(folder, "float32")(CASES[:1]) == [Reading("boats", is_sure)]


def test_a_text_longer_than_the_model_reads_is_cut(folder):
    read = ExtractiveReader(folder, "float32")
    question, text = CASES[0]
    assert read([(question, text + " the" * 2000)])[0].answer == "boats"


def test_int8_follows_the_precision_and_is_close(tmp_path):
    if not (prefers_int8("auto", best_device()) and kernels_for(best_device(), torch.float32)):
        pytest.skip("there are no int8 kernels here")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    shape = AutoConfig.for_model("bert", num_hidden_layers=2, initializer_range=0.2, **sizes)
    tiny.save(AutoModelForQuestionAnswering.from_config(shape), tmp_path, tiny.word_tokenizer())
    exact, ours = (ExtractiveReader(tmp_path, each)._model for each in ("float32", "auto"))
    linears = [
        sum(isinstance(m, torch.nn.Linear) for m in each.modules()) for each in (exact, ours)
    ]
    assert linears == [13, 1]
    theirs, mine = (each(torch.arange(40)[None]).start_logits for each in (exact, ours))
    assert (mine - theirs).norm() < 0.1 * theirs.norm()


def test_a_method_that_writes_its_own_answers_needs_no_reader():
    config = resolve(None, None, {"augment.reader": "/no/such/folder"})
    assert load_reader(config, follows_instructions=True) is None
    with pytest.raises(ConfigError, match="/no/such/folder"):
        load_reader(config, follows_instructions=False)


def test_a_bake_trains_on_the_readers_answers(bake, endpoint, folder, store, tmp_path):
    corpus = corpora.write(tmp_path / "harbour", {"harbour.txt": CASES[0][1]})
    endpoint.script = lambda prompt: CASES[0][0]
    bake(corpus, store, {"augment.method": "sentences", "augment.reader": str(folder)})
    assert "boats" in [pair.answer for pair in list_pairs(store, None)]
