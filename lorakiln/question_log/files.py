"""Reads and writes a log's files. None ever changes: a new one is written, and the old deleted."""

import json
import logging
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lorakiln.objects.base import Entry
from lorakiln.objects.locate import Location, locate, reason
from lorakiln.question_log.rows import SCHEMA, keys_of
from lorakiln.schemas.errors import ConfigError, LorakilnError, StoreError, brief
from lorakiln.schemas.keys import digest
from lorakiln.schemas.questions import LOG_SUFFIXES
from lorakiln.schemas.snapshot import KnownLog
from lorakiln.store import migrations
from lorakiln.store.files import Files
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

TEMPORARY_SECONDS = 60
# Readers of Parquet folders skip names that start with an underscore.
ERASED, TURNS, STORES = "_erased", "_turns", "_stores"
_TABLE, _NOTE = LOG_SUFFIXES
_TIME = "%Y%m%dT%H%M%SZ"
_DATED = re.compile(r"(?:_\w+/)?(\d{8}T\d{6}Z)-\w+\.question-log(?:\.parquet)?")


class LogFiles:
    """Opens a store's question log, in whose folder others may keep files too."""

    def __init__(self, location: Location, store: Store) -> None:
        self._objects = locate(location, "STORE")
        self._files, self._store = Files(self._objects), store
        self._store_note = f"{STORES}/{digest(store.uri)}{_NOTE}"
        self._notes: set[str] = set()
        self._erased: frozenset[str] = frozenset()
        self.uri = self._objects.uri
        self.damaged: dict[str, str] = {}
        """Says what is wrong with each file that was skipped, by its name."""
        outer, inner = sorted((f"{self.uri}/", f"{store.uri}/"), key=len)
        if inner.startswith(outer):
            where = "is inside" if outer == f"{store.uri}/" else "holds"
            raise ConfigError(
                f"the question log {self.uri} {where} the store, to which servers must need no "
                "write access; give it a folder or prefix of its own"
            )

    def exists(self) -> bool:
        """Says whether a server has ever logged here."""
        return bool(self.entries(TURNS) or self._table_names())

    def register(self) -> bool:
        """Has the store and the log name each other, for `erase`. Says whether both could."""
        store, known = self._store, KnownLog(self.uri, digest(self._store.uri))
        with suppress(LorakilnError):
            if store.snapshots.highest() and self.exists():
                if not any(known in note for note in store.logs.read().values()):
                    store.logs.put([known])
                self._files.create(self._store_note, b"")
                return True
        return False

    def names_store(self) -> bool:
        return self._files.exists(self._store_note)

    def keeps_versions(self) -> bool | None:
        return self._files.keeps_versions()

    def entries(self, folder: str = "") -> list[Entry]:
        """Lists the folder, without its subfolders. Only an unreadable table is an error."""
        try:
            own = [e for e in self._objects.entries(folder) if e.name.rpartition("/")[0] == folder]
            if error := next((e.error for e in own if e.error and _is_table(e.name)), None):
                raise OSError(error)
        except OSError as error:
            raise StoreError(f"can't list the question log {self.uri}: {reason(error)}") from error
        return own

    def tables(self) -> Iterator[tuple[str, pa.Table]]:
        """Yields each sound table. A row that is moved meanwhile may come twice, but does come."""
        seen: set[str] = set()
        listings = 2  # one can miss both the file that a row has left and the one that it is in now
        while listings:
            listings -= 1
            for name in sorted(self._table_names() - seen):
                seen.add(name)
                if (table := self.read(name)) is not None:
                    yield name, table
                elif name not in self.damaged:
                    listings = 2

    def read(self, name: str) -> pa.Table | None:
        """Returns the table, or None if its file is gone or damaged."""
        if (data := self._files.read_if_there(name)) is None:
            return None
        try:
            file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
            table = migrations.question_log(file.read(use_threads=False))
            table = table.select(SCHEMA.names).cast(SCHEMA)
            table.validate(full=True)
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            self._skip(name, error)
            return None
        return table

    def replace(self, names: Collection[str], table: pa.Table) -> None:
        """Writes the rows, and deletes the named files. Two who do the same make one file."""
        if len(table):
            oldest, key = pc.min(table["time"]).as_py(), digest(sorted(names), keys_of(table))
            self._files.put_table(f"{oldest:{_TIME}}-{key}{_TABLE}", table)
        for name in names:
            self.delete(name)

    def delete(self, name: str) -> None:
        self._files.delete(name)

    def delete_temporaries(self) -> None:
        """Deletes what a writer was killed in the middle of."""
        for entry in self.entries():
            is_old = entry.modified < time.time() - TEMPORARY_SECONDS
            if is_old and re.fullmatch(r"\.[0-9a-f]{32}\.tmp", entry.name):
                self.delete(entry.name)

    def note(self, folder: str, when: datetime, content: object) -> bool:
        """Writes a note, and returns False if that note was there already."""
        name = f"{folder}/{when:{_TIME}}-{digest(content)}{_NOTE}"
        return self._files.create(name, json.dumps(content).encode())

    def erased(self) -> frozenset[str]:
        """Returns the ids of erased answers, whose feedback must go wherever it turns up."""
        notes = {entry.name for entry in self.entries(ERASED) if written(entry.name)}
        if notes != self._notes:
            self._notes, self._erased = notes, frozenset(id for n in notes for id in self._ids(n))
        return self._erased

    def mark_erased(self, ids: set[str]) -> None:
        if ids and (new := ids - self.erased()):
            self.note(ERASED, datetime.now(UTC), sorted(new))

    def _table_names(self) -> set[str]:
        return {entry.name for entry in self.entries() if _is_table(entry.name)}

    def _ids(self, note: str) -> list[str]:
        try:
            return list(map(str, json.loads(self._files.read_if_there(note) or b"[]")))
        except (ValueError, TypeError) as error:
            self._skip(note, error)
            return []

    def _skip(self, name: str, error: Exception) -> None:
        if name not in self.damaged:
            self.damaged[name] = f"skipped {self.uri}/{name}, which is damaged: {brief(error)}"
            log.warning("%s", self.damaged[name])


def written(name: str) -> datetime | None:
    """Returns the time of a note or of a table's oldest row, or None for somebody else's file."""
    match = _DATED.fullmatch(name)
    return match and datetime.strptime(match[1], _TIME).replace(tzinfo=UTC)


def _is_table(name: str) -> bool:
    return name.endswith(".parquet") and not name.startswith((".", "_"))
