"""Reads a questions file: ours, or HotpotQA, 2WikiMultihopQA, PopQA or ComplexWebQuestions."""

import ast
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lorakiln.corpus.sources import cause, lone_file
from lorakiln.formats.tables.columns import (
    ANSWER_COLUMNS,
    ID_COLUMNS,
    QuestionColumns,
    ScoredColumns,
    row_id,
)
from lorakiln.formats.tables.paragraphs import Paragraphs
from lorakiln.formats.tables.reader import table_rows
from lorakiln.formats.tables.rows import Row, Values, as_text, field, values_or_raise
from lorakiln.formats.text import normalized
from lorakiln.objects.locate import Location
from lorakiln.schemas.errors import InputError, LorakilnError
from lorakiln.schemas.records import Question, titled


def read_questions(location: Location, unanswerable: bool = False) -> list[Question]:
    """Returns every question or raises, since a score over only the readable rows would mislead.

    With `unanswerable`, a row may have no answers.
    """
    columns = ScoredColumns() if unanswerable else QuestionColumns()
    return list(_questions(file_rows(os.fspath(location), "questions", columns), unanswerable))


def file_rows(name: str, kind: str, columns: QuestionColumns) -> Iterator[Row]:
    """Yields the rows of a file of questions or pairs, and raises if there are none."""
    count = 0
    try:
        if not (file := lone_file(name)):
            raise InputError(f"{name}: no such {kind} file")
        with file.objects.open(file.name) as stream:
            for row in table_rows(file.uri, stream, columns):
                count += 1
                yield row
    except LorakilnError:
        raise
    except Exception as error:
        raise InputError(f"{name}: {cause(error)}") from error
    if not count:
        raise InputError(f"{name} holds no {kind}")


def _questions(table: Iterator[Row], unanswerable: bool) -> Iterator[Question]:
    paragraphs = Paragraphs()
    places: dict[str, str] = {}
    for number, (place, values) in enumerate(table, start=1):
        try:
            question = _question(values_or_raise(values), paragraphs, number)
            if not (question.answers or unanswerable):
                raise ValueError("the row has no answers")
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
    answers = [normalized(answer) for each in _as_list(given) for answer in _aliases(each)]
    gold = [paragraph for paragraph in paragraphs.of(values) if paragraph.supports]
    documents = [as_text(id, "a document's id") for id in _as_list(values.get("documents"))]
    has_id = any(values.get(name) not in (None, "") for name in ID_COLUMNS)
    return Question(
        id=row_id(values, ID_COLUMNS) if has_id else str(number),
        text=text,
        answers=[answer for answer in dict.fromkeys(answers) if answer],
        documents=list(dict.fromkeys(documents or [paragraph.id for paragraph in gold])),
        texts=[titled(paragraph.title, paragraph.text) for paragraph in gold],
    )


def _as_list(value: Any) -> list[Any]:
    """Returns a cell as a list. In CSV it may be JSON, as in PopQA, or Python, as from pandas."""
    if isinstance(value, str) and value.startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                value = parse(value)
                break
    if value is None or value == "":
        return []
    return value if isinstance(value, list) else [value]


def _aliases(answer: Any) -> list[str]:
    """Returns an answer's forms. ComplexWebQuestions gives aliases, and sometimes no name."""
    if isinstance(answer, dict):
        names = [answer.get("answer"), *_as_list(answer.get("aliases"))]
        return [as_text(name, "an answer") for name in names if name is not None]
    if isinstance(answer, float) and not answer.is_integer():
        return [str(answer)]
    return [as_text(answer, "an answer")]
