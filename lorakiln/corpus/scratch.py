"""Keeps on disk whatever grows with the corpus, so that the driver's memory doesn't."""

import marshal
import sqlite3
import weakref
import zlib
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from itertools import islice
from typing import Any, TypeVar

from lorakiln.schemas.errors import UnavailableError

Item = TypeVar("Item")
Value = TypeVar("Value")

BATCH = 500
_CACHE_KIB = 4096


def batches(items: Iterable[Item], size: int = BATCH) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


class Scratch:
    """Holds tables in an unnamed SQLite file, which goes even if the process is killed.

    The file is made only once they outgrow the cache.
    """

    def __init__(self, *schema: str) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self.close = weakref.finalize(self, self._db.close)
        settings = ("journal_mode = OFF", "temp_store = FILE", f"cache_size = -{_CACHE_KIB}")
        for statement in (*(f"PRAGMA {each}" for each in settings), *schema):
            self._db.execute(statement)

    def read(self, query: str, *values: Any) -> Iterator[Any]:
        try:
            yield from iter(self._db.execute(query, values).fetchone, None)
        except UnicodeEncodeError:  # what can't be written isn't there
            return
        except sqlite3.DatabaseError as error:  # reading makes room in the cache by writing
            raise _no_room(error) from error

    def among(self, query: str, values: Iterable[Any]) -> Iterator[Any]:
        """Runs a query with `IN (?)` for any number of values."""
        for batch in batches(values):
            yield from self.read(query.replace("?", ",".join("?" * len(batch))), *batch)

    def every(self, columns: str, table: str) -> Iterator[Any]:
        """Yields each row's id and columns, in order. The table may change meanwhile."""
        query = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY 1 LIMIT {BATCH}"
        last = 0
        while page := list(self.read(query, last)):
            yield from page
            last = page[-1][0]

    def write(self, statement: str, rows: Iterable[Sequence[Any]]) -> int:
        """Runs the statement for each row, and returns how many rows of the table it changed."""
        try:
            return self._db.executemany(statement, rows).rowcount
        except sqlite3.DatabaseError as error:
            raise _no_room(error) from error

    def index(self, table: str, expression: str) -> None:
        """Indexes a table when it is first searched, which is quicker than row by row."""
        name = f'"{table} {expression}"'
        list(self.read(f"CREATE INDEX IF NOT EXISTS {name} ON {table} ({expression})"))


def _no_room(error: Exception) -> UnavailableError:
    return UnavailableError(
        f"can't keep the corpus in a temporary file: {error}; make room, or set TMPDIR"
    )


class StreamedMapping(Mapping[str, Value]):
    """Is a mapping whose items are read in one pass, and not key by key."""

    def stream(self) -> Iterator[tuple[str, Value]]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self.stream())

    def items(self) -> ItemsView[str, Value]:
        return _Items(self)

    def values(self) -> ValuesView[Value]:
        return _Values(self)


class _Items(ItemsView[str, Value]):
    _mapping: StreamedMapping[Value]

    def __iter__(self) -> Iterator[tuple[str, Value]]:
        return self._mapping.stream()


class _Values(ValuesView[Value]):
    _mapping: StreamedMapping[Value]

    def __iter__(self) -> Iterator[Value]:
        return (value for _, value in self._mapping.stream())


def _same(value: Any) -> Any:
    return value


class DiskDict(StreamedMapping[Value]):
    """Is a dict on disk. `pack` makes a value of tuples, strings and numbers alone."""

    def __init__(
        self, pack: Callable[[Value], Any] = _same, unpack: Callable[[Any], Value] = _same
    ) -> None:
        self._db = Scratch("CREATE TABLE entries (key UNIQUE, crc, value)")
        self._pack, self._unpack, self._size = pack, unpack, 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[str]:
        return (key for _, key in self._db.every("key", "entries"))

    def stream(self) -> Iterator[tuple[str, Value]]:
        rows = self._db.every("key, value", "entries")
        return ((key, self._unpack(marshal.loads(value))) for _, key, value in rows)

    def __getitem__(self, key: str) -> Value:
        query = "SELECT value FROM entries WHERE key = ?"
        for (value,) in self._db.read(query, key) if self._size else ():
            return self._unpack(marshal.loads(value))
        raise KeyError(key)

    def among(self, keys: Iterable[str]) -> dict[str, Value]:
        """Returns the entries that it has of these keys, in no order."""
        query = "SELECT key, value FROM entries WHERE key IN (?)"
        return self._dict(self._db.among(query, keys) if self._size else ())

    def having(self, keys: Iterable[str]) -> set[str]:
        """Returns those of the keys that it has."""
        query = "SELECT key FROM entries WHERE key IN (?)"
        return {key for (key,) in self._db.among(query, keys)} if self._size else set()

    def part(self, number: int, parts: int) -> dict[str, Value]:
        """Returns the entries whose keys `part_number` gives that number."""
        self._db.index("entries", part := f"crc % {parts}")
        return self._dict(self._db.read(f"SELECT key, value FROM entries WHERE {part} = ?", number))

    def __setitem__(self, key: str, value: Value) -> None:
        self.update([(key, value)])

    def update(self, items: Iterable[tuple[str, Value]]) -> None:
        for batch in batches(items):
            rows = [(k, zlib.crc32(k.encode()), marshal.dumps(self._pack(v))) for k, v in batch]
            added = self._db.write("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", rows)
            self._size += added
            if added < len(rows):
                changes = ((value, key) for key, _, value in rows)
                self._db.write("UPDATE entries SET value = ? WHERE key = ?", changes)

    def add(self, items: Mapping[str, Value]) -> dict[str, Value]:
        """Adds the items whose keys are new, and returns those."""
        known = self.having(items)
        self.update((new := {k: v for k, v in items.items() if k not in known}).items())
        return new

    def take(self, keys: Iterable[str]) -> dict[str, Value]:
        """Removes the entries that it has of these keys, and returns them."""
        found = self.among(keys)
        self._size -= self._db.write("DELETE FROM entries WHERE key = ?", zip(found))
        return found

    def _dict(self, rows: Iterable[tuple[str, bytes]]) -> dict[str, Value]:
        return {key: self._unpack(marshal.loads(value)) for key, value in rows}
