import pytest

from lorakiln.augmentation.augmenter import Augmenter
from lorakiln.augmentation.backends.base import LLMReply
from lorakiln.augmentation.filters import as_written, is_junk, supports_own_words
from lorakiln.schemas.records import Pair, Passage
from lorakiln.schemas.settings import resolve
from tests.augmentation.test_augmenter import Scripted

HOW = "To empty the cache, pass `--no-keep`:\n\n```sh\nctl clean --no-keep\n```"
WHY = "Docker images shrink because the cache holds 40 files."
TEXT = f"{HOW}\n\n{WHY}"


def pairs_by(backend):
    recipe = resolve("laptop-2", None, {"augment.probes": 0}).augment
    [(augmentation, _)] = Augmenter(backend, recipe).augment([("k", Passage("d", 0, "Ctl", TEXT))])
    return augmentation.pairs


def test_a_small_model_completes_openings_that_suit_each_segment():
    class Completing(Scripted):
        def generate(self, requests, on_replies):
            return [LLMReply(r.prefix and f"{r.prefix} cache?", 1, True) for r in requests]

    pairs = pairs_by(Completing(None, follows_instructions=False))
    assert {Pair("How do I cache?", HOW), Pair("Why cache?", WHY)} <= set(pairs)
    assert {Pair("How do I empty the cache?", HOW), Pair("Summarize Ctl.", HOW)} <= set(pairs)


def test_an_instruction_model_keeps_code_blocks_and_its_own_words_but_invents_nothing():
    block = "Pass this:\n```sh\nctl clean --no-keep\n```"
    reworded = "Yes. The cache holds 40 files, so images shrink."
    reply = (
        f"Q: How is the cache emptied?\nA: {block}\n\n**Q:** Does Docker gain?\n**A:** {reworded}\n"
        "Q: What empties it?\nA: Pass `--keep` to clean the cache."
    )
    backend = Scripted(lambda prompt: reply, follows_instructions=True)
    answers = {pair.question: pair.answer for pair in pairs_by(backend)}
    assert (answers["How is the cache emptied?"], answers["Does Docker gain?"]) == (block, reworded)
    assert "What empties it?" not in answers
    assert HOW in backend.requests[0].prompt


@pytest.mark.parametrize(
    "answer", ["Yes", "The cache holds 41 files.", "The cache holds Podman images.", "Buy a disk."]
)
def test_own_words_need_support(answer):
    assert not supports_own_words(TEXT, Pair("What is there to know?", answer))


@pytest.mark.parametrize(
    ("question", "junk"),
    [
        ("What is the best programming language to use?", True),
        ("What is the best cache?", True),
        ("What does the passage say of the cache?", True),
        ("How many files does the cache hold?", False),
    ],
)
def test_junk_questions(question, junk):
    assert is_junk(TEXT, question) == junk


def test_a_mangled_flag_gets_the_texts_spelling():
    assert as_written("- no-keep", TEXT) == "`--no-keep`"
