"""The shared fixtures do what the other tests take for granted."""

from pathlib import Path

import pytest

from lorakiln import Engine
from lorakiln.models.entailment import Entailment
from lorakiln.models.seq2seq_reader import Seq2SeqReader
from tests.corpora import QUESTIONS


@pytest.fixture(scope="module")
def engine(baked):
    return Engine(baked)


@pytest.mark.parametrize(
    ("mode", "route"), [("auto", "adapter"), ("parametric", "adapter"), ("reader", "text")]
)
def test_the_shared_store_answers_its_questions_with_support(engine, mode, route):
    for question, expected, document in QUESTIONS[:2]:
        answer = engine.ask(question, mode)
        best = answer.sources[0]
        assert (answer.answer, answer.supported) == (expected, True)
        assert (best.document, best.route) == (document, route)


def test_the_reader_supports_no_answer_to_a_question_about_something_else(engine):
    assert not engine.ask("What is after Quillon?", "reader").supported


def test_the_judges_tell_a_rewording_from_another_question(config):
    entailment = Entailment(Path(config["ask.entailment_judge"]))
    asked, reworded = "Who keeps the bees?", "The bees: who keeps them?"
    assert entailment.same_question(asked, reworded) > -0.5
    assert entailment.same_question(asked, "Who keeps the lamps?") < -3.5
    assert Seq2SeqReader(Path(config["ask.paraphrase_judge"])).same_question(asked, reworded) > 0.5
    second = Seq2SeqReader(Path(config["ask.second_reader"]))
    assert second.read(asked, "Zuzu keeps the bees.", 8)[:2] == ("", True)
