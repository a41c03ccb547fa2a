"""Buffers a server's answers and their feedback, and writes them to the log in the background."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Self

from lorakiln.objects.locate import Location
from lorakiln.question_log.erasing import purge
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.rows import (
    LoggedPassage,
    Row,
    answer_row,
    feedback_row,
    table_of,
    without,
)
from lorakiln.question_log.tidying import Tidier
from lorakiln.schemas.errors import ConfigError, LorakilnError, brief
from lorakiln.schemas.questions import DEFAULT_LOG_DAYS, Rating
from lorakiln.schemas.records import File
from lorakiln.schemas.results import Answer
from lorakiln.schemas.snapshot import Snapshot, Tombstone, erased_hashes, part_number
from lorakiln.store.erasure import Erasure
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

FLUSH_SECONDS = 3.0
EXIT_SECONDS = 10.0
MAX_PENDING = 10_000
CACHED_MANIFESTS = 256


class QuestionLogWriter:
    """Logs rows, and never holds up or fails a request. `written` and `dropped` count them."""

    def __init__(self, location: Location, store: Store, days: float = DEFAULT_LOG_DAYS) -> None:
        if not 0 < days < math.inf:
            raise ConfigError(f"--question-log-days must be a number above 0, not {days}")
        self.written = self.dropped = 0
        self._files = LogFiles(location, store)
        self._tracer, self._tidier = _Tracer(store), Tidier(self._files, days)
        self._rows: list[Row] = []
        self._told: list[Tombstone] = []
        self._purged: tuple[Erasure, frozenset[str]] = (Erasure(), frozenset())
        """Holds the tombstones and the erased ids by which the files were last purged."""
        self._is_unchecked, self._is_closing = True, False
        self._troubles: set[str] = set()
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="question-log", daemon=True)

    def __enter__(self) -> Self:
        self._tidier.check_access()
        if not self._files.register():
            log.warning(
                "the store can't be told of the question log %s, so `erase` won't find it; run "
                "`lorakiln questions` on it once, with write access to the store",
                self._files.uri,
            )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        self._wake.set()
        self._thread.join(EXIT_SECONDS)
        if self.pending:
            log.warning("%d rows never reached the question log %s", self.pending, self._files.uri)

    @property
    def pending(self) -> int:
        return len(self._rows)

    def record(
        self, id: str, question: str, answer: Answer, seconds: float, key_name: str | None = None
    ) -> None:
        self._add(lambda: answer_row(id, question, answer, seconds, key_name))

    def feedback(
        self, id: str, rating: Rating, comment: str = "", key_name: str | None = None
    ) -> None:
        self._add(lambda: feedback_row(id, rating, comment, key_name))

    def forget(self, tombstones: Sequence[Tombstone]) -> None:
        """Has the rows of these erased documents removed, from the buffer and from the files."""
        with self._lock:
            self._told += tombstones
        self._wake.set()

    def _add(self, make: Callable[[], Row]) -> None:
        try:
            row = make()
            with self._lock:
                if self.pending >= MAX_PENDING:
                    raise OverflowError(f"{MAX_PENDING:,} are waiting to be written")
                self._rows.append(row)
        except Exception as error:
            with self._lock:
                self.dropped += 1
            self._warn_once("is dropping rows", error)

    def _run(self) -> None:
        steps = {
            "can't be written": self._flush,
            "can't be tidied": self._tidy,
            "may still hold erased text": self._purge,
        }
        while True:
            is_last = self._is_closing
            for trouble, step in steps.items():
                try:
                    step()
                    self._troubles.discard(trouble)
                except Exception as error:
                    self._warn_once(trouble, error, "" if is_last else "; trying again")
            if is_last:
                return
            self._wake.wait(FLUSH_SECONDS)
            self._wake.clear()

    def _flush(self) -> None:
        if not (rows := self._rows[:]):
            return
        self._is_unchecked = True
        erased = self._tracer.trace(rows, self._tracer.erasure(self._told[:]))
        self._files.mark_erased(erased)  # their feedback may be with another server
        kept = without(table_of(rows), self._files.erased())
        self._files.replace([], kept)
        with self._lock:
            del self._rows[: len(rows)]
            self.written += len(kept)
        self._troubles.discard("is dropping rows")

    def _tidy(self) -> None:
        was_unchecked, self._is_unchecked = self._is_unchecked, True  # it may fail half way
        self._is_unchecked = self._tidier.tidy_if_due() or was_unchecked

    def _purge(self) -> None:
        """Purges the files if anything was erased since the last time, maybe during a write."""
        if not ((told := self._told[:]) or self._is_unchecked):
            return
        now = (self._tracer.erasure(told), self._files.erased())
        if now != self._purged:
            purge(self._files, now[0])
        with self._lock:
            del self._told[: len(told)]
        self._purged, self._is_unchecked = now, False

    def _warn_once(self, trouble: str, error: Exception, more: str = "") -> None:
        if trouble not in self._troubles:
            self._troubles.add(trouble)
            log.warning("the question log %s: %s%s", trouble, brief(error), more)


class _Tracer:
    """Looks up in the store which versions of their documents the answers drew on, or were erased.

    While the store is out of reach it goes by what it last knew, as the server does.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._latest: Snapshot | None = None
        self._erasure = Erasure()
        self._versions = lru_cache(CACHED_MANIFESTS)(self._read_versions)
        self._corrections = lru_cache(2)(store.corrections.read)

    def erasure(self, told: Sequence[Tombstone]) -> Erasure:
        """Returns what the store has erased by now, with the tombstones that the server told of."""
        store = self._store
        try:
            if told or not (self._latest and store.snapshots.is_latest(self._latest)):
                latest = store.current(past_damage=True)
                self._latest, self._erasure = latest, Erasure.of(store, latest, told)
        except LorakilnError as error:
            log.debug("the question log goes by the tombstones that it knows: %s", error)
            self._erasure = Erasure(self._erasure.hashes | erased_hashes(told))
        return self._erasure

    def trace(self, rows: list[Row], erasure: Erasure) -> set[str]:
        """Fills in the passages' versions, and returns the ids of the rows that were erased."""
        snapshots, erased = cache(self._snapshot), set()
        for row in rows:
            for each in row.passages:
                is_there = True
                with suppress(LorakilnError):
                    if not each.version and (snapshot := snapshots(row.snapshot)):
                        is_there = self._fill_in(each, snapshot)
                # Only an erase takes a document out of a snapshot that had it, under whatever id.
                is_gone = not is_there and bool(erasure.hashes)
                documents = filter(None, (each.document, each.corrects))
                if is_gone or any(erasure.covers(id, each.version) for id in documents):
                    erased.add(row.id)
        return erased

    def _snapshot(self, number: int) -> Snapshot | None:
        latest = self._latest
        if latest and latest.oldest <= number < latest.number:
            with suppress(LorakilnError):
                return self._store.snapshots.earlier(latest, number)
        return latest if latest and number <= latest.number else None

    def _fill_in(self, passage: LoggedPassage, snapshot: Snapshot) -> bool:
        """Gives the passage its version, and says whether the snapshot has its document."""
        for each in self._corrections(snapshot.corrections):
            if each.id == passage.document:
                passage.corrects, passage.version = each.document, each.document_hash
                return True
        part = snapshot.parts[part_number(passage.document, len(snapshot.parts))]
        passage.version = self._versions(part.manifest).get(passage.document)
        return passage.version is not None

    def _read_versions(self, manifest: File) -> dict[str, str]:
        columns = self._store.files.read_table(manifest).select(["document", "document_hash"])
        return dict(zip(*columns.to_pydict().values(), strict=True))
