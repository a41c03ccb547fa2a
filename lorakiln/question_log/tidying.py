"""Keeps a log small: deletes the rows that have expired, and merges each day's small files."""

import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from lorakiln.objects.base import Entry
from lorakiln.question_log.files import ERASED, TURNS, LogFiles, written
from lorakiln.question_log.rows import first_seen, without
from lorakiln.schemas.errors import StoreError

TURN_SECONDS = 300
FULL_BYTES = 2 << 20
"""A file of this size is merged no further, so that a merge takes little of a server's time."""
MAX_MERGED = 1000


class Tidier:
    """Tidies when it is first asked, and then in each turn that no other server has taken."""

    def __init__(self, files: LogFiles, days: float) -> None:
        self._files = files
        self._retention = min(days * 86400, time.time())
        self._period = min(TURN_SECONDS, max(1, self._retention / 10))
        self._done: datetime | None = None

    def check_access(self) -> None:
        """Raises unless this account can write, list and delete in the log."""
        try:
            self._files.note(TURNS, datetime.now(UTC), uuid.uuid4().hex)
            self._files.entries(TURNS)
            self._files.delete(f"{TURNS}/none")
        except StoreError as error:
            raise StoreError(
                f"can't write to the question log: {error}; check its path, and this account's "
                "rights there"
            ) from error

    def tidy_if_due(self) -> bool:
        turn = datetime.fromtimestamp(time.time() // self._period * self._period, UTC)
        if turn == self._done:
            return False
        is_due = self._files.note(TURNS, turn, self._period) or self._done is None
        self._done = turn
        if is_due:
            self._tidy(turn, turn - timedelta(seconds=self._retention))
        return is_due

    def _tidy(self, turn: datetime, oldest: datetime) -> None:
        files = self._files
        for folder, before in ((TURNS, turn - timedelta(seconds=TURN_SECONDS)), (ERASED, oldest)):
            for entry in files.entries(folder):
                if (written(entry.name) or before) < before:
                    files.delete(entry.name)
        files.delete_temporaries()
        for names in _groups([entry for entry in files.entries() if written(entry.name)]):
            expired = {name for name in names if (written(name) or oldest) < oldest}
            if expired or len(names) > 1:
                self._merge(names, expired, oldest)

    def _merge(self, names: list[str], expired: set[str], oldest: datetime) -> None:
        files = self._files
        tables = {name: table for name in names if (table := files.read(name)) is not None}
        if any(name not in tables and name not in files.damaged for name in names):
            return  # another server is at them
        for name in expired - tables.keys():
            files.delete(name)
        if len(tables) > 1 or expired & tables.keys():
            rows = pa.concat_tables(tables.values()).filter(pc.field("time") >= oldest)
            files.replace(tables, without(first_seen(rows, set()), files.erased()).sort_by("time"))


def _groups(entries: list[Entry]) -> Iterator[list[str]]:
    """Yields the names of the files that belong in one, which are always of one day."""
    for _, day in groupby(sorted(entries, key=lambda e: e.name), lambda e: e.name[:8]):
        names: list[str] = []
        size = 0
        for entry in day:
            if entry.size >= FULL_BYTES:
                yield [entry.name]
                continue
            names.append(entry.name)
            if (size := size + entry.size) >= 2 * FULL_BYTES or len(names) == MAX_MERGED:
                yield names
                names, size = [], 0
        yield names
