"""Keeps manifest rows on disk, where a plan reads them part by part or looks some up."""

import marshal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any, Literal, get_args

from lorakiln.corpus.scratch import Scratch, StreamedMapping
from lorakiln.schemas.records import File, Fit, ManifestRow, StoredAdapter

Column = Literal["document", "document_hash", "text_key", "adapter_key"]
Mark = Literal["error", "imported"]

_COLUMNS = (*get_args(Column), *get_args(Mark))
_NAMES = [field.name for field in fields(ManifestRow)]
_ADAPTER = _NAMES.index("adapter")
_searched, _values = attrgetter(*get_args(Column)), attrgetter(*_NAMES)
_file, _fit = (attrgetter(*(field.name for field in fields(kind))) for kind in (File, Fit))


class RowTable(StreamedMapping[list[ManifestRow]]):
    """Maps each document to its rows."""

    def __init__(self) -> None:
        self._db = Scratch(f"CREATE TABLE rows ({', '.join(_COLUMNS)}, part, size, packed)")
        self._spans: dict[int, tuple[int, int]] = {}
        self._documents = self.passages = 0

    def add(self, number: int, rows: Sequence[ManifestRow], sizes: Iterable[int] = ()) -> None:
        """Adds a part. `sizes` counts the characters of each passage, or is 0 where unknown."""
        pairs = zip(rows, sizes or repeat(0), strict=False)
        values = [
            (*_searched(row), bool(row.error), row.imported, number, size, _packed(row))
            for row, size in pairs
        ]
        self._db.write(f"INSERT INTO rows VALUES ({'?, ' * len(_COLUMNS)}?, ?, ?)", values)
        self._spans[number] = (self.passages + 1, self.passages + len(rows))
        self._documents += len({row.document for row in rows})
        self.passages += len(rows)

    def __len__(self) -> int:
        return self._documents

    def __getitem__(self, document: str) -> list[ManifestRow]:
        if rows := list(self.having("document", [document])):
            return rows
        raise KeyError(document)

    def stream(self) -> Iterator[tuple[str, list[ManifestRow]]]:
        return by_document(self.rows())

    def rows(self) -> Iterator[ManifestRow]:
        return (_unpacked(packed) for _, packed in self._db.every("packed", "rows"))

    def first_rows(self) -> Iterator[ManifestRow]:
        return (rows[0] for rows in self.values())

    def part(self, number: int) -> list[ManifestRow]:
        query = "SELECT packed FROM rows WHERE rowid BETWEEN ? AND ?"
        return [_unpacked(row) for (row,) in self._db.read(query, *self._spans.get(number, (0, 0)))]

    def having(self, column: Column, values: Iterable[str]) -> Iterator[ManifestRow]:
        """Yields the rows with one of the values. Those of each value come in order."""
        return (_unpacked(packed) for (packed,) in self._select("packed", column, values))

    def marked(self, mark: Mark) -> Iterator[ManifestRow]:
        """Yields the rows that have an error, or imported pairs."""
        query = f"SELECT packed FROM rows WHERE {mark}"
        return (_unpacked(packed) for (packed,) in self._db.read(query))

    def among(self, column: Column, values: Iterable[str]) -> set[str]:
        """Returns those of the values that a row has."""
        return {value for (value,) in self._select(f"DISTINCT {column}", column, values)}

    def places(self, text_keys: Iterable[str]) -> Iterator[tuple[str, int, int]]:
        """Yields each text key with each part that has it, and its size."""
        return self._select("DISTINCT text_key, part, size", "text_key", text_keys)

    def has_qualified(self) -> bool:
        """Says whether an id starts with `@`."""
        return any(self._db.read("SELECT 1 FROM rows WHERE document GLOB '@*' LIMIT 1"))

    def _select(self, what: str, column: Column, values: Iterable[str]) -> Iterator[Any]:
        if self.passages and (values := list(values)):
            self._db.index("rows", column)
            yield from self._db.among(f"SELECT {what} FROM rows WHERE {column} IN (?)", values)


def by_document(rows: Iterable[ManifestRow]) -> Iterator[tuple[str, list[ManifestRow]]]:
    return ((id, list(own)) for id, own in groupby(rows, attrgetter("document")))


def packed_adapter(adapter: StoredAdapter) -> tuple[Any, Any]:
    return _file(adapter.file), _fit(adapter.fit)


def unpacked_adapter(values: tuple[Any, Any]) -> StoredAdapter:
    return StoredAdapter(File(*values[0]), Fit(*values[1]))


def _packed(row: ManifestRow) -> bytes:
    values = list(_values(row))
    values[_ADAPTER] = row.adapter and packed_adapter(row.adapter)
    return marshal.dumps(values)


def _unpacked(packed: bytes) -> ManifestRow:
    values = marshal.loads(packed)
    values[_ADAPTER] = values[_ADAPTER] and unpacked_adapter(values[_ADAPTER])
    return ManifestRow(*values)
