"""Purges the question logs of a store for an erase, and says which it couldn't.

A store is data, and may be a copy or a stranger's. So a log that it names is used only if the store
is where it was, the log is on the same disk or in the same bucket, and the log names the store too.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from lorakiln.maintenance.lineage import Lineage
from lorakiln.objects.locate import Location
from lorakiln.question_log.erasing import origins, purge, quoting_ids, renamed_ids
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.rows import word_hashes
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import CORRECTION_ID
from lorakiln.schemas.results import Remnant
from lorakiln.schemas.snapshot import KnownLog
from lorakiln.store.erasure import Erasure
from lorakiln.store.store import Store


class Logs:
    """Holds the log that the user names, and those that the store does. None stops an erase."""

    def __init__(self, store: Store, given: Location | None) -> None:
        self._store, self._given = store, LogFiles(given, store) if given else None
        self._logs = {self._given.uri: self._given} if self._given else {}
        self._notes = store.logs.read()
        remembered = [known for note in self._notes.values() for known in note]
        for known in (known for known in remembered if known.uri not in self._logs):
            with suppress(LorakilnError, ValueError):
                if _may_open(known, store) and (files := LogFiles(known.uri, store)).names_store():
                    self._logs[known.uri] = files
        self._unreached = {known.uri for known in remembered} - self._logs.keys()
        self._troubles: dict[str, str] = {}

    def versions(self, document: str) -> set[str | None]:
        """Returns the hashes of the document's versions on which answers drew."""
        found: set[str | None] = set()
        for files in self._logs.values():
            with self._noting_trouble(files):
                drawn = (each for _, table in files.tables() for each in origins(table))
                found |= {version for id, version, _ in drawn if id == document}
        return found

    def condemn(self, lineage: Lineage) -> None:
        """Marks the rows that only the text can find, and so comes before that is deleted."""
        own = lineage.passages.items()
        passages = {key: word_hashes(text) for key, text in own if key not in lineage.others}

        def is_stored(id: str) -> bool:
            return lineage.has(id) or id.startswith(CORRECTION_ID)

        for files in self._logs.values() if own else ():
            with self._noting_trouble(files):
                quoting = quoting_ids(files, lineage.is_quoted)
                files.mark_erased({*quoting, *renamed_ids(files, passages, is_stored)})

    def purge(self, ids: set[str]) -> int:
        """Removes the rows of all that is erased, and of these hashed ids. Returns their number."""
        latest, rows = self._store.snapshots.latest(), 0
        for files in self._logs.values():
            with self._noting_trouble(files):
                known = Erasure.of(self._store, latest).hashes if latest else frozenset()
                rows += purge(files, Erasure(known | ids))
                if not files.exists():
                    self._troubles[files.uri] = "holds no question log; check the path"
                elif files.keeps_versions() is not False:
                    why = "is in a bucket that may keep versions; remove the noncurrent ones"
                    self._troubles.setdefault(files.uri, why)
        if self._given:
            self._given.register()
        return rows

    def remains(self, leave: Collection[str]) -> Iterator[Remnant]:
        """Yields the logs that weren't purged. The store forgets an unreached one that is left."""
        left, notes = self._unreached.intersection(leave), self._notes.items()
        self._store.logs.clear(name for name, note in notes if any(k.uri in left for k in note))
        why = "is a question log that can't be shown to be this store's; pass --question-log"
        yield from (Remnant(uri, why) for uri in sorted(self._unreached))
        yield from (Remnant(*each) for each in self._troubles.items())

    @contextmanager
    def _noting_trouble(self, files: LogFiles) -> Iterator[None]:
        try:
            yield
        except LorakilnError as error:
            self._troubles[files.uri] = f"wasn't purged: {error}"


def _may_open(known: KnownLog, store: Store) -> bool:
    is_near = not known.uri.startswith("s3:") or urlsplit(known.uri)[:2] == urlsplit(store.uri)[:2]
    return is_near and known.store == digest(store.uri)
