"""Decides which generated pairs and rewrites a passage supports."""

import re
from collections import Counter
from collections.abc import Iterable

from lorakiln.schemas.records import Pair
from lorakiln.schemas.sentences import length, words

MAX_ANSWER_WORDS = 20
MAX_QUESTION_WORDS = 60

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
