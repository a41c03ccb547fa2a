"""Reads a questions file: ours, or HotpotQA, 2WikiMultihopQA, PopQA or ComplexWebQuestions."""

import ast
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from lorakiln.corpus.sources import cause, lone_file
from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.columns import (
    ANSWER_COLUMNS,
    ID_COLUMNS,
    QuestionColumns,
    ScoredColumns,
    row_id,
)
from lorakiln.formats.tables.paragraphs import Paragraphs
from lorakiln.formats.tables.reader import table_rows
from lorakiln.formats.tables.rows import Values, as_text, field, values_or_raise
from lorakiln.formats.text import normalized
from lorakiln.objects.locate import Location
from lorakiln.schemas.errors import InputError, LorakilnError
from lorakiln.schemas.records import Question, titled

Parsed = TypeVar("Parsed")


def read_questions(location: Location, unanswerable: bool = False) -> list[Question]:
    """Returns every question or raises, since a score over only the readable rows would mislead.

    With `unanswerable`, a row may have no answers.
    """
    columns = ScoredColumns() if unanswerable else QuestionColumns()
    paragraphs, places = Paragraphs(), dict[str, str]()

    def checked(values: Values, place: str) -> Question:
        question = _question(values, paragraphs, len(places) + 1)
        if not (question.answers or unanswerable):
            raise FormatError("the row has no answers")
        if places.setdefault(question.id, place) != place:
            raise FormatError(f"duplicate id {question.id!r}, first in {places[question.id]}")
        return question

    return parse_rows(os.fspath(location), "questions", columns, checked)


def parse_rows(
    name: str,
    kind: str,
    columns: QuestionColumns,
    parse: Callable[[Values, str], Parsed],
    encoding: str | None = None,
) -> list[Parsed]:
    """Returns what `parse` makes of each row and its place. Raises for a bad row, or for none."""
    parsed = []
    try:
        if not (file := lone_file(name)):
            raise InputError(f"{name}: no such {kind} file")
        with file.objects.open(file.name) as stream:
            for place, row in table_rows(file.uri, stream, columns, encoding):
                try:
                    parsed.append(parse(values_or_raise(row), place))
                except ValueError as error:
                    raise InputError(f"{place}: {error}") from None
    except LorakilnError:
        raise
    except Exception as error:
        raise InputError(f"{name}: {cause(error)}") from error
    if not parsed:
        raise InputError(f"{name} holds no {kind}")
    return parsed


def _question(values: Values, paragraphs: Paragraphs, number: int) -> Question:
    text = normalized(field(values, ("question",)))
    if not text:
        raise FormatError("the question is empty")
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
