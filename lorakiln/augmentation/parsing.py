"""Reads the pairs in a model's reply, whether it wrote `Q:` and `A:` lines or JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lorakiln.augmentation.backends.base import LLMReply
from lorakiln.schemas.records import Pair

_PAIR = re.compile(
    r"\bQ(?:uestion)? ?\d*\**:\**[ \t]*(.+?)\s+[-*\d. ]*A(?:nswer)? ?\d*\**:\**[ \t]*(.+)"
)
_QUESTION_MARK = re.compile(r"^[-*\d. ]*Q(?:uestion)? ?\d*\**:\**", re.MULTILINE)
_ANSWER_MARK = re.compile(r"\s[-*\d. ]*A(?:nswer)? ?\d*\**:\**")
_QUESTION_KEY = re.compile(r"(q|questions?|query|prompt|instruction|input)(_?text)?[\W_\d]*", re.I)
_ANSWER_KEY = re.compile(
    r"(a|ans|answers?|response|reply|completion|output)(_?text)?[\W_\d]*", re.I
)
# An object becomes a tuple of its items, which keeps repeated keys. Numbers keep their spelling.
_JSON = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str, strict=False)


def read_pairs(reply: LLMReply, long_answers: bool) -> list[Pair]:
    """Returns the reply's whole pairs. A long answer may take several lines."""
    # An answer in lines may quote JSON.
    if not _QUESTION_MARK.search(reply.text) and (pairs := list(_json_pairs(reply.text))):
        return pairs
    if long_answers:
        return list(_long_pairs(reply))
    whole_lines = reply.text if reply.complete else reply.text.rpartition("\n")[0]
    return [Pair(*found) for found in _PAIR.findall(whole_lines)]


def _long_pairs(reply: LLMReply) -> Iterator[Pair]:
    _, *blocks = _QUESTION_MARK.split(reply.text)
    for block in blocks if reply.complete else blocks[:-1]:
        question, *answer = _ANSWER_MARK.split(block, maxsplit=1)
        if answer:
            yield Pair(" ".join(question.strip("* \n").split()), answer[0].strip())


def _json_pairs(text: str) -> Iterator[Pair]:
    """Decodes each whole array or object, so fences, prose and a cut-off end do no harm."""
    end = 0
    for bracket in re.finditer(r"[{\[]", text):
        if bracket.start() >= end:
            try:
                value, end = _JSON.raw_decode(text, bracket.start())
                yield from _pairs_in(value)
            except (ValueError, RecursionError):
                continue


def _pairs_in(value: Any) -> Iterator[Pair]:
    match value:
        case [str(question), str(answer)] if question.endswith("?") and not answer.endswith("?"):
            yield Pair(question, answer)  # also an object's item, with the question as its key
        case tuple() if pairs := list(_named_pairs(value)):
            yield from pairs
        case list() | tuple():
            yield from (pair for each in value for pair in _pairs_in(each))


def _named_pairs(items: tuple[Any, ...]) -> Iterator[Pair]:
    keyed = [item for item in items if isinstance(item, tuple) and len(item) == 2]
    questions = [value for key, value in keyed if _is(_QUESTION_KEY, key) and value]
    answers = [value for key, value in keyed if _is(_ANSWER_KEY, key)]
    if questions and answers and isinstance(questions[0], list) and isinstance(answers[0], list):
        questions, answers = questions[0], answers[0]
    for question, answer in zip(questions, answers, strict=False):
        if isinstance(question, str) and (said := _answer_text(answer)):
            yield Pair(" ".join(question.split()), said)


def _is(pattern: re.Pattern[str], key: object) -> bool:
    return isinstance(key, str) and bool(pattern.fullmatch(key))


def _answer_text(answer: Any) -> str:
    if isinstance(answer, list):
        return ", ".join(filter(None, map(_answer_text, answer)))
    if isinstance(answer, bool):
        return "Yes" if answer else "No"
    return answer.strip() if isinstance(answer, str) else ""
