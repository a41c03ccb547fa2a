"""Decides which generated pairs and rewrites a passage supports."""

import re
from collections import Counter
from collections.abc import Iterable

from lorakiln.schemas.records import Pair
from lorakiln.text.english import CODE, locate, stems, with_whole_code
from lorakiln.text.sentences import length, words

MAX_ANSWER_WORDS = 20
MAX_QUESTION_WORDS = 60
OWN_WORDS_SHARE, ON_TOPIC_SHARE = 0.7, 0.5
"""The text must have these shares of a reworded answer's content words, and of a question's."""

_VERDICT = re.compile(r"\A(?:yes|no)\b[\s,.:;]*", re.IGNORECASE)
_OPINIONS = frozenset(words("best worst better favorite favourite popular likely common"))
_ASKING = stems("name called type kind year term can could would will should i you happen")
_NEGATION = re.compile(r"\b(?:no|not|never|none|cannot|without)\b|n['\u2019]t\b", re.IGNORECASE)
ABOUT_THE_TEXT = re.compile(
    r"\b(?:th(?:e|is) (?:passage|text|article)\b(?! \w+ (?:of|in))|best title|main idea)", re.I
)
_NAME = re.compile(r"(?<=[\w,;] )[A-Z]\w+")
_NON_ANSWERS = ("", "a", "an", "the")


def supports(text: str, pair: Pair) -> bool:
    """Says whether the answer is a short run of the text's words that the question doesn't leak."""
    answer = words(pair.answer)
    return (
        " ".join(answer) not in _NON_ANSWERS
        and length(pair.answer) <= MAX_ANSWER_WORDS
        and 2 <= length(pair.question) <= MAX_QUESTION_WORDS
        and _contains(words(text), answer)
        and not leaks_answer(pair.question, pair.answer)
    )


def supports_own_words(text: str, pair: Pair) -> bool:
    """Says whether an answer that may be reworded keeps to the text.

    Its code, flags, numbers and names must be the text's, and so must most of its other words.
    """
    answer = _VERDICT.sub("", pair.answer)
    known, said = stems(text), stems(answer)
    literals = [code.strip("`") for code in CODE.findall(answer)]
    return (
        bool(said - stems(pair.question))
        and 2 <= length(pair.question) <= MAX_QUESTION_WORDS
        and len(said & known) >= OWN_WORDS_SHARE * len(said)
        and all(re.search(rf"(?<![\w-]){re.escape(each)}(?![\w-])", text) for each in literals)
        and _numbers(words(answer)) <= _numbers(words(text))
        and set(words(" ".join(_NAME.findall(answer)))) <= set(words(text))
        and (not _NEGATION.search(answer) or bool(_NEGATION.search(text)))
    )


def as_written(answer: str, text: str) -> str:
    """Returns the text's own spelling of an answer, whose flags and paths a model may mangle.

    An answer that is part of a piece of inline code becomes all of that code.
    """
    if not (found := locate(answer, text)):
        return answer
    start, end = with_whole_code(text, *found)
    return answer if answer in text and (start, end) == found else text[start:end]


def is_junk(text: str, question: str) -> bool:
    """Says whether the question strays from the text, wants an opinion, or names "the text"."""
    asked, known = stems(question) - _ASKING, stems(text)
    return (
        bool(ABOUT_THE_TEXT.search(question))
        or bool(_OPINIONS.intersection(words(question)).difference(words(text)))
        or len(asked & known) < max(1, ON_TOPIC_SHARE * len(asked))
    )


def leaks_answer(question: str, answer: str) -> bool:
    return _contains(words(question), words(answer))


def agrees(span: str, answer: str) -> bool:
    """Says whether the span and the model's answer, whose boundaries are better, share a word."""
    return bool(set(words(span)).intersection(words(answer)).difference(_NON_ANSWERS))


def one_answer_each(pairs: Iterable[Pair]) -> list[Pair]:
    """Keeps each question's commonest answer, since no adapter can fit two."""
    by_question: dict[tuple[str, ...], Counter[Pair]] = {}
    for pair in pairs:
        by_question.setdefault(tuple(words(pair.question)), Counter())[pair] += 1
    return [answers.most_common(1)[0][0] for answers in by_question.values()]


def is_faithful(text: str, rewrite: str) -> bool:
    """Says whether the rewrite is new, keeps the numbers and half the words, and adds no name."""
    original, new = words(text), words(rewrite)
    known = set(original)
    return (
        new != original
        and _numbers(new) == _numbers(original)
        and len(known.intersection(new)) >= len(known) / 2
        and known.issuperset(words(" ".join(_NAME.findall(rewrite))))
    )


def _numbers(text: list[str]) -> set[str]:
    return {word for word in text if word[0].isdigit()}


def _contains(text: list[str], run: list[str]) -> bool:
    return f" {' '.join(run)} " in f" {' '.join(text)} "
