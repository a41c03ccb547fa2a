"""`auto` keeps an adapter's own words if they can be trusted, and otherwise reads."""

from dataclasses import replace

import pytest

from lorakiln import Engine
from lorakiln.answering.pass_rate import RECHECK_EVERY
from lorakiln.answering.readers.calibration import for_own_words
from lorakiln.answering.readers.extractive import ExtractiveReader
from lorakiln.generation.generator import Generator
from lorakiln.text.pair_index import PairIndex
from tests.corpora import write

QUESTION = "What is after Zuzu?"


@pytest.fixture
def spy(monkeypatch):
    """Lists who was asked. `spy.reply` replaces fields of the adapter's reply."""

    class Spy(list):
        reply = None

    spy, generate, read = Spy(), Generator.generate, ExtractiveReader.read

    def generating(self, requests, *more):
        spy.extend("recital" if each.recites or each.labels else "adapter" for each in requests)
        return [replace(each, **spy.reply or {}) for each in generate(self, requests, *more)]

    def reading(self, queries, *more):
        spy.extend("reader" for _ in queries)
        return read(self, queries, *more)

    monkeypatch.setattr(Generator, "generate", generating)
    monkeypatch.setattr(ExtractiveReader, "read", reading)
    return spy


def test_a_sure_answer_takes_one_decode_and_no_reader(baked, spy):
    spy.reply = {"logprob": -0.001}
    answer = Engine(baked).ask(QUESTION)
    assert (answer.answer, answer.supported, spy) == ("keeps", True, ["adapter"])
    assert (answer.sources[0].route, answer.sources[0].reason) == ("adapter", "baked")
    assert [each.sentence for each in answer.citations] == ["Zuzu keeps fuzzy bumblebees."]


@pytest.mark.parametrize(
    "reply",
    [{"logprob": -8}, {"text": "wasps"}, {"text": "Not stated"}, {"truncated": True}],
    ids=["unsure", "invented", "declined", "cut off"],
)
def test_any_other_answer_is_left_to_the_reader(baked, spy, reply):
    spy.reply = {"logprob": -0.001} | reply
    answer = Engine(baked).ask(QUESTION)
    assert (answer.sources[0].route, answer.sources[0].reason) == ("both", "retried")
    assert spy == ["adapter", "reader"]
    assert answer.answer == Engine(baked).ask(QUESTION, "reader").answer


@pytest.mark.parametrize(
    "question",
    [
        "What is long after Zuzu?",
        "What is not after Zuzu?",
        "Does Zuzu keep fuzzy bumblebees?",
    ],
)
def test_no_adapter_is_asked_where_its_answer_could_not_stand(baked, spy, question):
    answer = Engine(baked, config={"ask.min_adapter_confidence": 0.97}).ask(question)
    assert (answer.sources[0].route, spy) == ("text", ["reader"])


def test_a_near_miss_or_a_nearer_pair_with_another_answer_lowers_the_confidence():
    cited = "The directive was adopted in 1996, and repealed in 2004."
    pairs = PairIndex(
        [
            ("When was the directive adopted?", "1996"),
            ("When was the directive repealed?", "2004"),
            ("Who proposed the directive?", "The Commission"),
        ]
    )

    def confidence(question):
        return for_own_words(question, -0.04, pairs.nearness(question, "1996"), cited)

    assert confidence("When was the directive adopted?") > 0.9
    for verb in ("rejected", "not adopted", "repealed"):
        assert confidence(f"When was the directive {verb}?") < 0.75


@pytest.mark.parametrize(
    ("more", "stands"),
    [("They sleep at dusk.", True), ("That changed in May.", False), ("They are not hers.", False)],
)
def test_an_answer_that_the_next_sentence_may_take_back_is_read(
    bake, tmp_path, store, spy, more, stands
):
    corpus = write(tmp_path / "notes", {"bees.md": f"Zuzu keeps fuzzy bumblebees. {more}"})
    bake(corpus, store, {"train.recite": False, "ask.min_probe_recall": 0})
    spy.reply = {"text": "keeps", "logprob": -0.001, "truncated": False}
    engine = Engine(store, config={"ask.min_adapter_confidence": 0.7})
    assert engine.ask(QUESTION, "parametric").supported == stands
    assert (engine.ask(QUESTION).sources[0].route == "adapter") == stands


def test_adapters_that_rarely_pass_are_rarely_tried_until_they_do(baked, spy):
    engine = Engine(baked)

    def tries(logprob, questions):
        spy.clear()
        spy.reply = {"logprob": logprob}
        for _ in range(questions):
            engine.ask(QUESTION)
        return spy.count("adapter")

    assert tries(-8, 15) == 15
    tries(-8, 5)
    assert tries(-8, 2 * RECHECK_EVERY) == 2
    tries(-0.001, 2 * RECHECK_EVERY)
    assert tries(-0.001, 3) == 3


def test_parametric_without_recitals_is_the_adapter_alone(bake, corpus, store, spy):
    bake(corpus, store, {"train.recite": False})
    spy.reply, engine = {"text": "keeps", "logprob": -8}, Engine(store)
    answer = engine.ask(QUESTION, "parametric")
    assert (answer.answer, answer.supported, spy) == ("keeps", False, ["adapter"])
    assert engine.view.loader("reader").model is None
    spy.reply["logprob"] = -0.001
    assert engine.ask(QUESTION, "parametric").supported
