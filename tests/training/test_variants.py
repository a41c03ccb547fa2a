import random

import pytest

from lorakiln.models.chat import Chat
from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.schemas.settings import resolve
from lorakiln.text.pair_index import PairIndex
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.variants import variants
from tests import tiny

TEXT = "The ferry is old. Oskar Lind launched the green ferry at Dunvarra in 1962."
PAIR = Pair("Who was the builder of the 1962 boat that we sail?", "Oskar Lind")
ALONE = PairIndex([(PAIR.question, PAIR.answer)])


def test_a_question_is_kept_thinned_and_asked_in_the_words_of_the_text():
    questions = set(variants(PAIR, TEXT, ALONE, random.Random(0)))
    thinned = {each for each in questions if each.startswith("Who was")}
    assert PAIR.question in thinned and len(thinned) > 2
    assert all("1962" in each for each in thinned)
    assert any("launched" in each for each in questions - thinned)
    assert not any("Oskar" in each for each in questions)


def test_no_variant_loses_the_word_that_tells_it_from_another_answers_question():
    asked = "How much fuel does the {} ferry need on a day in winter?"
    pairs = [(asked.format("green"), "40 litres"), (asked.format("red"), "90 litres")]
    for seed in range(10):
        found = variants(Pair(*pairs[0]), TEXT, PairIndex(pairs), random.Random(seed))
        assert all("green" in each for each in found)


@pytest.mark.parametrize("answer", ["Yes", "No, it is green", "Not stated"])
def test_a_question_that_one_word_decides_stays_whole(answer):
    assert variants(Pair(PAIR.question, answer), TEXT, ALONE, random.Random(0)) == [PAIR.question]


@pytest.mark.parametrize(("preset", "varies"), [("teacher", True), ("laptop", False)])
def test_epochs_differ_in_their_questions_only_under_teacher(preset, varies):
    recipe, chat = resolve(preset, None, None).train, Chat(tiny.tokenizer())
    one = AdapterDataset.of(Augmentation("", TEXT, [], [PAIR]), chat, 0, recipe)
    dataset = AdapterDataset.joined([one, one], 0)
    seen = {sample for step in dataset.round(0, recipe) for sample in step.samples}
    asked = seen - set(dataset.texts)
    assert (len(asked) > 1) == varies
    assert len({sample.tokens[sample.first_target :] for sample in asked}) == 1
