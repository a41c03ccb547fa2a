"""Reads and writes a log's files. None ever changes: a new one is written, and the old deleted."""

import json
import logging
import re
from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lorakiln.objects.base import Entry
from lorakiln.objects.locate import Location, locate, reason
from lorakiln.question_log.rows import SCHEMA
from lorakiln.schemas.errors import ConfigError, StoreError, brief
from lorakiln.schemas.keys import digest
from lorakiln.schemas.questions import LOG_SUFFIXES
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

_TABLE, _NOTE = LOG_SUFFIXES
_TIME = "%Y%m%dT%H%M%SZ"
_DATED = re.compile(r"(?:_\w+/)?(\d{8}T\d{6}Z)-\w+\.question-log(?:\.parquet)?")
# Readers of Parquet folders skip names that start with an underscore.
ERASED, TURNS, STORES = "_erased", "_turns", "_stores"


class LogFiles:
    def __init__(self, location: Location, store: Store | None = None) -> None:
        self._objects = locate(location, "STORE")
        self.uri = self._objects.uri
        self.damaged: dict[str, str] = {}
        """Says what is wrong with each file that was skipped, by its name."""
        self._notes: set[str] = set()
        self._erased: frozenset[str] = frozenset()
        if store:
            outer, inner = sorted((f"{self.uri}/", f"{store.uri}/"), key=len)
            if inner.startswith(outer):
                where = "is inside" if outer == f"{store.uri}/" else "holds"
                raise ConfigError(
                    f"the question log {self.uri} {where} the store, to which servers must need no "
                    "write access; give it a folder or prefix of its own"
                )

    def entries(self, folder: str = "") -> list[Entry]:
        with self._translating_errors("list"):
            entries = list(self._objects.entries(folder))
            own = [e for e in entries if e.name.rpartition("/")[0] == folder]
            if error := next((e.error for e in own if e.error and is_table(e.name)), None):
                raise OSError(error)
        return own

    def exists(self) -> bool:
        """Says whether a server has ever logged here."""
        return bool(self.entries(TURNS)) or any(is_table(entry.name) for entry in self.entries())

    def tables(self) -> Iterator[tuple[str, pa.Table]]:
        """Yields each sound table. A row that is moved meanwhile may come twice, but does come."""
        seen: set[str] = set()
        listings = 2  # one can miss both the file that a row has left and the one that it is in now
        while listings:
            listings -= 1
            for name in sorted({e.name for e in self.entries() if is_table(e.name)} - seen):
                seen.add(name)
                if (table := self.read(name)) is not None:
                    yield name, table
                elif name not in self.damaged:
                    listings = 2

    def read(self, name: str) -> pa.Table | None:
        """Returns None if the file is gone, or is damaged."""
        if (data := self._bytes(name)) is None:
            return None
        try:
            file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
            table = file.read(use_threads=False).select(SCHEMA.names).cast(SCHEMA)
            table.validate(full=True)
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            self._skip(name, error)
            return None
        return table

    def replace(self, names: Collection[str], table: pa.Table) -> None:
        """Writes the rows, and deletes the named files. Two who do the same make one file."""
        if len(table):
            sink = pa.BufferOutputStream()
            pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
            key = digest(sorted(names), keys_of(table).to_pylist())
            name = f"{pc.min(table['time']).as_py():{_TIME}}-{key}{_TABLE}"
            with self._translating_errors("write to"):
                self._objects.create(name, sink.getvalue().to_pybytes())
        for name in names:
            self.delete(name)

    def note(self, folder: str, time: datetime, content: object) -> bool:
        """Writes a note, and returns False if that note was there already."""
        name = f"{folder}/{time:{_TIME}}-{digest(content)}{_NOTE}"
        with self._translating_errors("write to"):
            return self._objects.create(name, json.dumps(content).encode())

    def name_store(self, key: str) -> None:
        """Notes that this is the log of the store whose URI has that hash."""
        with self._translating_errors("write to"):
            self._objects.create(f"{STORES}/{key}{_NOTE}", b"")

    def names_store(self, key: str) -> bool:
        with self._translating_errors("read"):
            return self._objects.entry(f"{STORES}/{key}{_NOTE}") is not None

    def erased(self) -> frozenset[str]:
        """Returns the ids of erased answers, whose feedback must go wherever it turns up."""
        notes = {entry.name for entry in self.entries(ERASED) if written(entry.name)}
        if notes != self._notes:
            self._notes, self._erased = notes, frozenset(id for n in notes for id in self._ids(n))
        return self._erased

    def delete(self, name: str) -> None:
        with self._translating_errors("delete from"):
            self._objects.delete(name)

    def keeps_versions(self) -> bool | None:
        return self._objects.keeps_versions()

    def _ids(self, name: str) -> list[str]:
        try:
            return list(map(str, json.loads(self._bytes(name) or b"[]")))
        except (ValueError, TypeError) as error:
            self._skip(name, error)
            return []

    def _bytes(self, name: str) -> bytes | None:
        with self._translating_errors("read"):
            try:
                return self._objects.read(name)
            except FileNotFoundError:
                return None

    def _skip(self, name: str, error: Exception) -> None:
        if name not in self.damaged:
            self.damaged[name] = f"skipped {self.uri}/{name}, which is damaged: {brief(error)}"
            log.warning("%s", self.damaged[name])

    @contextmanager
    def _translating_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"can't {verb} the question log {self.uri}: {reason(error)}; check its path, and "
                "this account's rights there"
            ) from error


def is_table(name: str) -> bool:
    return name.endswith(".parquet") and not name.startswith((".", "_"))


def written(name: str) -> datetime | None:
    """Returns the time of a note or of a table's oldest row, or None for somebody else's file."""
    match = _DATED.fullmatch(name)
    return match and datetime.strptime(match[1], _TIME).replace(tzinfo=UTC)


def keys_of(table: pa.Table) -> pa.ChunkedArray:
    """Returns what tells each row from all others."""
    time = table["time"].cast(pa.int64()).cast(pa.string())
    return pc.binary_join_element_wise(table["kind"], table["id"], time, " ")


def first_seen(table: pa.Table, seen: set[str]) -> pa.Table:
    """Drops the rows that were seen before, as an interrupted merge leaves them in two files."""
    fresh = []
    for key in keys_of(table).to_pylist():
        fresh.append(key not in seen)
        seen.add(key)
    return table.filter(pa.array(fresh, pa.bool_()))


def without(table: pa.Table, ids: Set[str]) -> pa.Table:
    # Arrow's `is_in` would hash all of the ids anew for each small file.
    return table.filter(pa.array([id not in ids for id in table["id"].to_pylist()], pa.bool_()))
