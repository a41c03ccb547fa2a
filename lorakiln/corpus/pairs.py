"""Reads a user's own pairs. Each becomes a passage: its question the title, its answer the text."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lorakiln.corpus.questions import file_rows
from lorakiln.formats.tables.columns import PairColumns
from lorakiln.formats.tables.rows import Row, Values, as_text, field, values_or_raise
from lorakiln.formats.text import normalized, one_line
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Passage

ORIGIN = "--pairs"
"""Stands for the file of a pair that belongs to no document."""


@dataclass(frozen=True)
class OwnPair:
    question: str
    answer: str
    document: str | None
    place: str

    @property
    def id(self) -> str:
        """Returns the id that it has as a document by itself."""
        return f"pairs/{digest(self.question, self.document)[:12]}"

    def passage(self, position: int) -> Passage:
        return Passage(self.document or self.id, position, self.question, self.answer, "pair")


def read_pairs(name: str) -> list[OwnPair]:
    """Returns every distinct pair or raises, so that none is ever left out."""
    pairs: dict[str, OwnPair] = {}
    for pair in given_pairs(name, "pairs"):
        if (first := pairs.setdefault(pair.id, pair)).answer != pair.answer:
            raise InputError(f"{pair.place}: the question has another answer in {first.place}")
    return list(pairs.values())


def given_pairs(name: str, kind: str) -> list[OwnPair]:
    return list(_pairs(file_rows(name, kind, PairColumns())))


def _pairs(rows: Iterable[Row]) -> Iterator[OwnPair]:
    for place, row in rows:
        try:
            values = values_or_raise(row)
            question = one_line(field(values, ("question",)))
            answer = normalized(_answer(values))
            if not (question and answer):
                raise ValueError(f"the {'answer' if question else 'question'} is empty")
            named = values.get("document")
            document = None if named in (None, "") else as_text(named, "document")
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        yield OwnPair(question, answer, document, place)


def _answer(values: Values) -> str:
    given = values.get("answer")
    return json.dumps(given) if isinstance(given, float | bool) else field(values, ("answer",))
