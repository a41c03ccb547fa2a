"""Keeps the passages of a scan on disk, so that no corpus has to fit in memory."""

import sqlite3
from collections.abc import Iterable, Iterator

from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import Passage


class Spool:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # an unnamed file, which goes even if the process is killed
        self._db.execute("CREATE TABLE passages (document TEXT, position, title TEXT, text TEXT)")
        self._db.execute("CREATE INDEX by_document ON passages (document, position)")

    def add(self, passages: Iterable[Passage]) -> None:
        rows = ((p.document, p.position, p.title, p.text) for p in passages)
        try:
            self._db.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise UnavailableError(
                f"can't keep the passages in a temporary file: {error}; make room, or set TMPDIR"
            ) from error

    def remove(self, document: str) -> None:
        self._db.execute("DELETE FROM passages WHERE document = ?", (document,))

    def passages(self, documents: Iterable[str]) -> Iterator[Passage]:
        query = "SELECT * FROM passages WHERE document = ? ORDER BY position"
        for document in documents:
            yield from (Passage(*row) for row in self._db.execute(query, (document,)))

    def close(self) -> None:
        self._db.close()
