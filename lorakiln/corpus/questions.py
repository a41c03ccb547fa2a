"""Reads a questions file: ours, or HotpotQA, 2WikiMultihopQA, PopQA or ComplexWebQuestions."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa

from lorakiln.corpus import rows
from lorakiln.corpus.paragraphs import PARAGRAPH_COLUMNS, Paragraphs
from lorakiln.corpus.rows import ID_COLUMNS, Row, Values, as_text, field
from lorakiln.corpus.sources import SourceFile, lone_file
from lorakiln.corpus.text import normalized
from lorakiln.objects.locate import Location, reason
from lorakiln.schemas.errors import InputError, brief
from lorakiln.schemas.records import Question, titled

ANSWER_COLUMNS = ("answers", "possible_answers", "golden_answers", "answer")
_COLUMNS = ("question", "documents", *ID_COLUMNS, *ANSWER_COLUMNS, *PARAGRAPH_COLUMNS)


def read_questions(location: Location) -> list[Question]:
    """All of them or none: a score over the rows that happened to be readable would mislead."""
    name = os.fspath(location)
    try:
        if not (file := lone_file(name)):
            raise InputError(f"{name}: no such questions file")
        with file.objects.open(file.name) as stream:
            questions = list(_questions(_rows(file, stream)))
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = reason(error) if isinstance(error, OSError) else brief(error)
        raise InputError(f"{name}: {cause}") from error
    if not questions:
        raise InputError(f"{name} holds no questions")
    return questions


def _rows(file: SourceFile, stream: BinaryIO) -> Iterator[Row]:
    if file.suffix == ".parquet":
        return rows.parquet(file.uri, stream, _COLUMNS, lambda names: None)
    if file.suffix == ".tsv":
        return rows.tab_separated(file.uri, stream)
    return (rows.json_array if rows.is_json_array(stream) else rows.json_lines)(file.uri, stream)


def _questions(table: Iterator[Row]) -> Iterator[Question]:
    paragraphs = Paragraphs()
    places: dict[str, str] = {}
    for number, (place, values) in enumerate(table, start=1):
        try:
            if isinstance(values, Exception):
                raise ValueError(values)
            question = _question(values, paragraphs, number)
            if places.setdefault(question.id, place) != place:
                raise ValueError(f"duplicate id {question.id!r}, first in {places[question.id]}")
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        yield question


def _question(values: Values, paragraphs: Paragraphs, number: int) -> Question:
    text = normalized(field(values, ("question",)))
    if not text:
        raise ValueError("the question is empty")
    given = next((values[name] for name in ANSWER_COLUMNS if values.get(name) is not None), None)
    answers = [normalized(answer) for each in _listed(given) for answer in _spellings(each)]
    if not any(answers):
        raise ValueError("the row has no answers")
    gold = [paragraph for paragraph in paragraphs.of(values) if paragraph.supports]
    documents = [as_text(id, "a document's id") for id in _listed(values.get("documents"))]
    has_id = any(values.get(name) not in (None, "") for name in ID_COLUMNS)
    return Question(
        id=field(values, ID_COLUMNS) if has_id else str(number),
        text=text,
        answers=[answer for answer in dict.fromkeys(answers) if answer],
        documents=list(dict.fromkeys(documents or [paragraph.id for paragraph in gold])),
        texts=[titled(paragraph.title, paragraph.text) for paragraph in gold],
    )


def _listed(value: Any) -> list[Any]:
    """PopQA, like any list in a table of text, has JSON in a string."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if value is None or value == "":
        return []
    return value if isinstance(value, list) else [value]


def _spellings(answer: Any) -> list[str]:
    """ComplexWebQuestions gives each answer as an object with aliases, and some have no name."""
    if isinstance(answer, dict):
        names = [answer.get("answer"), *_listed(answer.get("aliases"))]
        return [as_text(name, "an answer") for name in names if name is not None]
    if isinstance(answer, float) and not answer.is_integer():
        return [str(answer)]
    return [as_text(answer, "an answer")]
