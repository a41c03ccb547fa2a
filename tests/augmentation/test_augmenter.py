import re
from collections import Counter

import pytest

from lorakiln.augmentation.augmenter import Augmenter
from lorakiln.augmentation.backends.base import LLMReply
from lorakiln.augmentation.filters import is_faithful, one_answer_each, supports
from lorakiln.augmentation.spans import spans
from lorakiln.schemas.records import Pair, Passage
from lorakiln.schemas.settings import resolve

TEXT = "Mirela Voss lit the lamp in 1962. The harbour holds 3,400 small boats."


class Scripted:
    def __init__(self, script, follows_instructions):
        self.script, self.follows_instructions, self.requests = script, follows_instructions, []

    def generate(self, requests, on_replies):
        for _ in requests:
            on_replies(1)
        self.requests += requests
        texts = [self.script(request.prompt) for request in requests]
        return [LLMReply(text.removesuffix("..."), 1, not text.endswith("...")) for text in texts]


def augment(backend, title="Harbour", **settings):
    recipe = resolve(
        "laptop", None, {"augment": {"questions": 2, "rewrites": 0} | settings}
    ).augment
    [result] = Augmenter(backend, recipe).augment([("key", Passage("id", 0, title, TEXT))])
    return result


@pytest.mark.parametrize(
    ("question", "answer", "kept"),
    [
        ("Who lit it?", "mirela voss", True),
        ("How many boats?", "3,400", True),
        ("Who lit it?", "Oskar", False),
        ("When was it lit?", "196", False),
        ("How many boats?", "400", False),
        ("Did Mirela Voss light it?", "Mirela Voss", False),
        ("Which word is it?", "the", False),
        ("Who lit it?", "", False),
        ("", "Mirela", False),
    ],
)
def test_a_pair_needs_an_answer_from_the_text(question, answer, kept):
    assert supports(TEXT, Pair(question, answer)) == kept


def test_text_without_spaces_supports_pairs():
    assert supports(
        "\u9996\u90fd\u662f\u5317\u4eac", Pair("\u9996\u90fd\u662f\u54ea\u91cc", "\u5317\u4eac")
    )


def test_a_question_keeps_its_commonest_answer():
    pairs = [Pair("Who?", "A"), Pair("who", "B"), Pair("who", "B"), Pair("When?", "C")]
    assert one_answer_each(pairs) == [Pair("who", "B"), Pair("When?", "C")]


@pytest.mark.parametrize(
    ("rewrite", "kept"),
    [
        ("In 1962 the lamp was kindled by Mirela Voss.", True),
        ("Mirela Voss lit the lamp in 1962", False),
        ("In 1963 the lamp was lit by Mirela Voss.", False),
        ("The lamp was lit by Mirela Voss.", False),
        ("In 1962 the lamp was lit by Mirela Voss of Paris.", False),
        ("Something else happened in 1962.", False),
    ],
)
def test_a_rewrite_must_differ_and_keep_to_the_facts(rewrite, kept):
    assert is_faithful("Mirela Voss lit the lamp in 1962.", rewrite) == kept


def test_a_small_model_is_asked_about_each_sentence_and_answers_from_it():
    def script(prompt):
        if prompt.startswith("Generate"):
            return "Who lit it?" if "lamp" in prompt else "What is there?"
        return "Mirela Voss."

    backend = Scripted(script, follows_instructions=False)
    augmentation, tokens = augment(backend, method="sentences")
    assert augmentation.pairs == [Pair("Who lit it?", "Mirela Voss")]
    assert tokens == len(backend.requests) == 4 + 2  # a repeated question is answered once
    assert len({request.seed for request in backend.requests[:4]}) == 4
    assert [request.seed for request in backend.requests[4:]] == [None, None]


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Mirela Voss rowed in 1962.", ["Mirela Voss", "1962"]),
        (
            "It is at 02:40, for $3,400.50 or 12%.",
            ["02:40", "$3,400.50", "12%", "$3,400.50 or 12%"],
        ),
        ("The Bank of Teme", ["Bank", "Teme", "Bank of Teme"]),
        ("... and so?", []),
    ],
)
def test_spans_are_numbers_names_and_phrases(sentence, expected):
    assert spans(sentence) == expected


def test_a_question_for_a_span_is_kept_only_if_its_answer_leads_back_there():
    asked = Counter()

    def script(prompt):
        if span := re.search("Answer: (.*)", prompt):
            asked[span[1]] += 1
            wording = {"Mirela Voss": "Who", "1962": "When", "lamp": "Which lamp"}.get(span[1])
            return f"{wording} was it, {asked[span[1]]}?" if wording else "Too long..."
        return "Voss" if "Who" in prompt else "the lamp"

    backend = Scripted(script, follows_instructions=False)
    augmentation, _ = augment(backend, probes=0)
    assert augmentation.pairs == [Pair(f"Who was it, {n}?", "Voss") for n in (1, 2, 3, 4)]
    assert (asked["Mirela Voss"], asked["1962"], asked["3,400"]) == (4, 2, 2)
    assert not any("Question: Which lamp" in request.prompt for request in backend.requests)


def test_short_lone_words_can_be_passed_over():
    sentence = "Al, at 9, held it, with tugs in the estuary."
    assert set(spans(sentence)) - set(spans(sentence, 7)) == {"held", "tugs"}
    backend = Scripted(lambda prompt: "", follows_instructions=False)
    augment(backend, min_span_letters=8)
    asked = {re.search("Answer: (.*)", request.prompt)[1] for request in backend.requests}
    assert "1962" in asked
    assert "lamp" not in asked


@pytest.mark.parametrize(("span_questions", "is_answered"), [(2, False), (3, True)])
def test_junk_is_answered_only_if_that_may_earn_its_span_more_questions(
    span_questions, is_answered
):
    backend = Scripted(lambda prompt: "What is the best title?", follows_instructions=False)
    augment(backend, varied=True, span_questions=span_questions)
    assert any("Question:" in request.prompt for request in backend.requests) == is_answered


def test_a_probe_is_not_trained_on_and_takes_no_answer_out_of_training():
    reply = "Q: Who is it?\nA: Voss\nQ: Who lit it?\nA: Voss\nQ: When was it?\nA: 1962"
    augmentation, _ = augment(Scripted(lambda prompt: reply, True), probes=5)
    (probe,) = augmentation.probes
    assert probe not in augmentation.pairs
    assert sorted(pair.answer for pair in augmentation.pairs) == ["1962", "Voss"]


def test_a_list_is_read_in_the_forms_that_models_write_it():
    reply = (
        "Sure!\nQ: Who lit it?\nA: Mirela Voss\n\n2. **Question:** When?? In which year?\n"
        '   **Answer:** "1962"\nQ3: What was lit? A3: the lamp.\nQ: Who rows?\nA: Oskar\n'
        "Q: What does it hold?\nA: 3,400 small..."
    )
    augmentation, _ = augment(Scripted(lambda prompt: reply, follows_instructions=True))
    assert [pair.answer for pair in augmentation.pairs] == ["Mirela Voss", "1962", "the lamp"]


def test_a_rewrite_keeps_the_sentences_that_the_model_spoiled():
    backend = Scripted(lambda prompt: "In 1962 Mirela Voss lit the lamp.", False)
    augmentation, _ = augment(backend, rewrites=2)
    assert augmentation.rewrites == [
        "In 1962 Mirela Voss lit the lamp. The harbour holds 3,400 small boats."
    ]


def test_an_untitled_passage_has_no_empty_topic_in_its_prompt():
    augment(backend := Scripted(lambda prompt: "", False), title="", method="sentences")
    assert "Topic" not in backend.requests[0].prompt


@pytest.mark.parametrize("method", ["spans", "sentences", "list"])
def test_progress_comes_with_each_reply_and_adds_up_to_the_passages(method):
    backend, heard = Scripted(lambda prompt: "Who was Voss?", False), []
    recipe = resolve("laptop", None, {"augment.method": method, "augment.rewrites": 1}).augment
    passages = [(key, Passage("id", 0, "Harbour", TEXT)) for key in "ab"]
    Augmenter(backend, recipe).augment(passages, heard.append)
    assert len(heard) == len(backend.requests) + 1
    assert min(heard) >= 0
    assert 0.5 < sum(heard[:-1]) < sum(heard) == pytest.approx(2)
