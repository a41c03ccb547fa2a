"""Keeps the passages of a scan on disk, so that a corpus need not fit in memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import count

from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import Passage


class Spool:
    """Files passages under a number, since a document's id is certain only once all are read."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._unused = count(1)
        self._db = sqlite3.connect("")  # an unnamed file, which goes even if the process is killed
        self._db.execute("CREATE TABLE passages (number INTEGER, title, text, kind)")
        self._db.execute("CREATE INDEX by_number ON passages (number)")

    def add(self, passages: Iterable[Passage], number: int | None = None) -> int:
        """Appends to the passages with that number, or under a new one, and returns it."""
        number = number or next(self._unused)
        rows = ((number, passage.title, passage.text, passage.kind) for passage in passages)
        try:
            self._db.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise UnavailableError(
                f"can't keep the passages in a temporary file: {error}; make room, or set TMPDIR"
            ) from error
        return number

    def read(self, number: int, document: str) -> Iterator[Passage]:
        query = "SELECT title, text, kind FROM passages WHERE number = ? ORDER BY rowid"
        for position, row in enumerate(self._db.execute(query, (number,))):
            yield Passage(document, position, *row)

    def passages(self, documents: Iterable[str]) -> Iterator[Passage]:
        for document in documents:
            yield from self.read(self.numbers[document], document)

    def close(self) -> None:
        self._db.close()
