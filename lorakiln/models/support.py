"""Decides which generated pairs and rewrites a passage supports."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from lorakiln.schemas.records import Pair
from lorakiln.schemas.sentences import UNSPACED, length

MAX_ANSWER_WORDS = 20
MAX_QUESTION_WORDS = 60

_WORD = re.compile(rf"[{UNSPACED}]|\d+(?:[.,]\d+)+|[^\W_{UNSPACED}]+")
_NAME = re.compile(r"(?<=[\w,;] )[A-Z]\w+")
_NON_ANSWERS = ("", "a", "an", "the")


def supports(text: str, pair: Pair) -> bool:
    """The answer is a short run of the text's words, which the question doesn't give away."""
    answer = _words(pair.answer)
    return (
        " ".join(answer) not in _NON_ANSWERS
        and length(pair.answer) <= MAX_ANSWER_WORDS
        and 2 <= length(pair.question) <= MAX_QUESTION_WORDS
        and _holds(_words(text), answer)
        and not _holds(_words(pair.question), answer)
    )


def one_answer_each(pairs: Iterable[Pair]) -> list[Pair]:
    """No adapter can fit two answers to one question, so each keeps its commonest."""
    by_question: dict[tuple[str, ...], Counter[Pair]] = {}
    for pair in pairs:
        by_question.setdefault(tuple(_words(pair.question)), Counter())[pair] += 1
    return [answers.most_common(1)[0][0] for answers in by_question.values()]


def is_faithful(text: str, rewrite: str) -> bool:
    """It differs from the text, keeps its numbers and half its words, and invents no name."""
    original, words = _words(text), _words(rewrite)
    known = set(original)
    return (
        words != original
        and _numbers(words) == _numbers(original)
        and len(known.intersection(words)) >= len(known) / 2
        and known.issuperset(_words(" ".join(_NAME.findall(rewrite))))
    )


def _numbers(words: list[str]) -> set[str]:
    return {word for word in words if word[0].isdigit()}


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _holds(words: list[str], run: list[str]) -> bool:
    return f" {' '.join(run)} " in f" {' '.join(words)} "
