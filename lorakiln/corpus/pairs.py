"""Reads a user's own pairs. Each becomes a passage: its question the title, its answer the text."""

import json
from dataclasses import dataclass

from lorakiln.corpus.questions import parse_rows
from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.columns import PairColumns
from lorakiln.formats.tables.rows import Values, as_text, field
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


def read_pairs(name: str, encoding: str | None = None) -> list[OwnPair]:
    """Returns every distinct pair or raises, so that none is ever left out."""
    pairs: dict[str, OwnPair] = {}
    for pair in given_pairs(name, "pairs", encoding):
        if (first := pairs.setdefault(pair.id, pair)).answer != pair.answer:
            raise InputError(f"{pair.place}: the question has another answer in {first.place}")
    return list(pairs.values())


def given_pairs(name: str, kind: str, encoding: str | None = None) -> list[OwnPair]:
    """Returns a pair for each row. `kind` is what messages call them."""
    return parse_rows(name, kind, PairColumns(), parse_pair, encoding)


def parse_pair(values: Values, place: str) -> OwnPair:
    question, given = one_line(field(values, ("question",))), values.get("answer")
    text = json.dumps(given) if isinstance(given, float | bool) else field(values, ("answer",))
    if not (question and (answer := normalized(text))):
        raise FormatError(f"the {'answer' if question else 'question'} is empty")
    named = values.get("document")
    document = None if named in (None, "") else as_text(named, "document")
    return OwnPair(question, answer, document, place)
