"""Purges the question logs of a store for an erase, and says which it couldn't."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from lorakiln.maintenance.lineage import Lineage
from lorakiln.objects.locate import Location
from lorakiln.question_log.erasing import condemn, purge
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.registry import forget, register, remembered
from lorakiln.question_log.rows import word_hashes
from lorakiln.question_log.tombstones import origins
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.records import CORRECTION_ID
from lorakiln.schemas.results import Remnant
from lorakiln.store.erasure import Erasure
from lorakiln.store.store import Store


class Logs:
    """Holds the log that the user names, and those that the store does. None stops an erase."""

    def __init__(self, store: Store, given: Location | None) -> None:
        self._store, self._given = store, LogFiles(given, store) if given else None
        known = remembered(store) | ({self._given.uri: self._given} if self._given else {})
        self._logs = [files for files in known.values() if files]
        self._unreached = [uri for uri, files in known.items() if not files]
        self._troubles: dict[str, str] = {}

    def versions(self, document: str) -> set[str | None]:
        """Returns the hashes of the document's versions on which answers drew."""
        found: set[str | None] = set()
        for files in self._logs:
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

        for files in self._logs if own else ():
            with self._noting_trouble(files):
                condemn(files, passages, is_stored, lineage.is_quoted)

    def purge(self, ids: set[str]) -> int:
        """Removes the rows of all that is erased, and of these hashed ids. Returns their number."""
        latest, rows = self._store.snapshots.latest(), 0
        for files in self._logs:
            with self._noting_trouble(files):
                known = Erasure.of(self._store, latest).hashes if latest else frozenset()
                rows += purge(files, Erasure(known | ids))
                if not files.exists():
                    self._troubles[files.uri] = "holds no question log; check the path"
                elif files.keeps_versions() is not False:
                    why = "is in a bucket that may keep versions; remove the noncurrent ones"
                    self._troubles.setdefault(files.uri, why)
        if self._given:
            register(self._given, self._store)
        return rows

    def remains(self, leave: Collection[str]) -> Iterator[Remnant]:
        """The store forgets a log that is out of reach, if the user leaves it."""
        forget(self._store, [uri for uri in self._unreached if uri in leave])
        why = "is a question log that can't be shown to be this store's; pass --question-log"
        yield from (Remnant(uri, why) for uri in self._unreached)
        yield from (Remnant(*each) for each in self._troubles.items())

    @contextmanager
    def _noting_trouble(self, files: LogFiles) -> Iterator[None]:
        try:
            yield
        except LorakilnError as error:
            self._troubles[files.uri] = f"wasn't purged: {error}"
