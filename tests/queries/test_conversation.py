"""Follow-ups and small talk. The conversations are model-written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lorakiln.answering.render import ABSTENTIONS, as_stated
from lorakiln.queries.followups import background, standalone
from lorakiln.queries.small_talk import small_talk_reply, without_greeting
from lorakiln.schemas.asking import Message

ABSTENTION = ABSTENTIONS["uncovered"]
LAUNCH = ["What is the rescue launch called?", "Old Pepper"]
FOUNDER = ["Who founded Quillmere Tide Station?", "Ilsabet Crowle"]


def history(turns):
    return as_stated([Message(("user", "assistant")[n % 2], t) for n, t in enumerate(turns)])


@pytest.mark.parametrize(
    ("turns", "question", "expected"),
    [
        (LAUNCH, "What colour is it?", "What colour is the rescue launch?"),
        (LAUNCH, "What is its colour?", "What is the rescue launch's colour?"),
        (LAUNCH, "Did Oskar build it?", "Did Oskar build the rescue launch?"),
        (LAUNCH, "What about the supply boat?", "What is the supply boat called?"),
        (FOUNDER, "When was it built?", "When was Quillmere Tide Station built?"),
        (FOUNDER, "What was her job?", "What was Ilsabet Crowle's job?"),
        (FOUNDER, "Who paid her?", "Who paid Ilsabet Crowle?"),
        ([*FOUNDER, "Who runs it?", "Tobren Vask (unsure)"], "Is he old?", "Is Tobren Vask old?"),
        (
            [*FOUNDER, "When was it built?", "1962"],
            "Who funds it?",
            "Who funds Quillmere Tide Station?",
        ),
        ([*FOUNDER, *LAUNCH], "Is it fast?", "Is the rescue launch fast?"),
        (["Who is Tobren Vask?", "the Director"], "Is he old?", "Is Tobren Vask old?"),
        (["When does the boat sail?", ABSTENTION], "Is it fast?", "Is the boat fast?"),
        (["What is the length of the pier?", "9 m"], "Is it old?", "Is the pier old?"),
        (["Does the port have a crane?", "Yes"], "Is it old?", "Is a crane old?"),
        (["What is banned?", "bananas"], "Why are they banned?", "Why are bananas banned?"),
        (["What does `uv sync` do?", "..."], "Is it slow?", "Is `uv sync` slow?"),
        (["How do I drain the tank?", "..."], "Why is it full?", "Why is the tank full?"),
        *[
            (["How do I drain the tank?", "..."], why, "Why do I drain the tank?")
            for why in ("Why?", "but why", "How come?", "Why is that necessary?", "What for?")
        ],
        (["How to drain the tank", "..."], "How often?", "How often drain the tank?"),
        (["When is dinner served?", "7 pm"], "And where?", "Where is dinner served?"),
        (["Is the pier shut?", "Yes"], "Since when?", "Since when is the pier shut?"),
        (LAUNCH, "Why?", "Why is the rescue launch called Old Pepper?"),
        (["What's banned?", "fire"], "Why?", "Why is fire banned?"),
    ],
)
def test_a_follow_up_is_rewritten_to_stand_alone(turns, question, expected):
    assert standalone(question, history(turns)) == expected
    assert standalone(question, []) == question


@pytest.mark.parametrize(
    "question",
    [
        "Who is the cook?",
        "Who runs IT?",
        "What does `it` do?",
        "How long does it take to restart the logger?",
        "Is it possible to swim?",
        "Where does the station get its power?",
        "What is the cistern, and how much does it hold?",
        "And on Mondays?",
        "Why do we sleep?",
        "Why is that boat red?",
        "How many?",
    ],
)
def test_a_question_with_nothing_to_replace_stays(question):
    assert standalone(question, history(LAUNCH)) == question


def test_an_empty_subject_or_an_abstention_brings_no_background():
    assert background("Is there a cat?", history(LAUNCH)) == ""
    assert background("Why?", history(["Is it wet?", ABSTENTION])) == "Is it wet?"


@pytest.mark.parametrize(
    ("question", "is_judged"),
    [
        ("Who is the cook?", True),
        ("and where is dinner", True),
        ("Where does the hut get its power?", True),
        ("Who is the mechanic that repairs boats?", True),
        ("What is the price of that?", False),
        ("What colour?", False),
        ("And in 2020?", False),
    ],
)
def test_only_a_question_that_is_not_whole_leans_whatever_the_store_has(question, is_judged):
    assert background(question, history(LAUNCH)) == " ".join(LAUNCH)
    off_topic = background(question, history(LAUNCH), lambda question, before: False)
    assert off_topic == ("" if is_judged else " ".join(LAUNCH))


def test_a_short_new_question_ends_the_earlier_topic():
    turns = history([*LAUNCH, "Who is the cook?", "Pascoe"])
    assert background("What else?", turns, lambda *_: False) == "Who is the cook? Pascoe"


_WORDS = "who what's of the a it her they about and have does Ada 's ` ` , ? is called first - to"
_WORDS += " why how when that"
_TEXTS = st.lists(st.sampled_from(_WORDS.split()), max_size=7).map(" ".join) | st.text(max_size=9)


@given(st.lists(_TEXTS, max_size=5), _TEXTS.filter(str.strip))
def test_any_conversation_leaves_a_question(turns, question):
    assert standalone(without_greeting(question), history(turns)).strip()


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("hi", "Hello"),
        ("Good morning! How are you?", "Hello"),
        ("Great, thank you so much \U0001f642", "You're"),
        ("Thanks, that\u2019s all.", "Goodbye"),
        ("ok", "Ask"),
    ],
)
def test_small_talk_gets_a_reply(text, start):
    assert small_talk_reply(text).startswith(start)


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("Hi, who is the cook?", "who is the cook?"),
        ("OK thanks! And the cat?", "And the cat?"),
        ("hey what is a tide", "what is a tide"),
        *[(each, each) for each in ("Hello World in C?", "Great Britain?", "history", "No. 7?")],
        *[(each, each) for each in ("Hi-vis vests?", "Who are you paying?", "Nice?", "TA")],
    ],
)
def test_a_question_is_not_small_talk(text, question):
    assert (small_talk_reply(text), without_greeting(text)) == (None, question)


def test_a_long_chain_of_ofs_is_one_subject():
    chain = "the end" + " of x" * 55
    assert standalone("Is it old?", history([f"Who built {chain}?", "Ada"])) == f"Is {chain} old?"
