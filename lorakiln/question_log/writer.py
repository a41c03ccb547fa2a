"""Buffers a server's answers and their feedback, and writes them to the log in the background."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from typing import Self

from lorakiln.objects.locate import Location
from lorakiln.question_log.erasing import purge
from lorakiln.question_log.files import ERASED, LogFiles, without
from lorakiln.question_log.registry import register
from lorakiln.question_log.rows import Row, answer_row, feedback_row, table_of
from lorakiln.question_log.tidying import Tidier
from lorakiln.question_log.versions import VersionFinder
from lorakiln.schemas.errors import ConfigError, brief
from lorakiln.schemas.questions import DEFAULT_LOG_DAYS, Rating
from lorakiln.schemas.results import Answer
from lorakiln.schemas.snapshot import Tombstone
from lorakiln.store.erasure import Erasure
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

FLUSH_SECONDS = 3.0
EXIT_SECONDS = 10.0
MAX_PENDING = 10_000


class QuestionLogWriter:
    """Never holds up or fails a request. `written`, `dropped` and `pending` count rows."""

    def __init__(self, location: Location, store: Store, days: float = DEFAULT_LOG_DAYS) -> None:
        if not 0 < days < math.inf:
            raise ConfigError(f"--question-log-days must be a number above 0, not {days}")
        self.written = self.dropped = 0
        self._store, self._files = store, LogFiles(location, store)
        self._finder, self._tidier = VersionFinder(store), Tidier(self._files, days)
        self._rows: list[Row] = []
        self._told: list[Tombstone] = []
        self._purged: tuple[Erasure, frozenset[str]] = (Erasure(), frozenset())
        """The files were last purged by these tombstones and these erased ids."""
        self._is_unchecked, self._is_closing = True, False
        self._troubles: set[str] = set()
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="question-log", daemon=True)

    def __enter__(self) -> Self:
        self._tidier.check_access()
        if not register(self._files, self._store):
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

    def record(self, id: str, question: str, answer: Answer, seconds: float) -> None:
        self._add(lambda: answer_row(id, question, answer, seconds))

    def feedback(self, id: str, rating: Rating, comment: str = "") -> None:
        self._add(lambda: feedback_row(id, rating, comment))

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
        steps = {"can't be written": self._flush, "can't be tidied": self._tidy}
        steps["may still hold erased text"] = self._purge
        while True:
            is_last = self._is_closing
            for trouble, step in steps.items():
                try:
                    step()
                    self._troubles.discard(trouble)
                except Exception as error:
                    self._warn_once(trouble, error, "; trying again" * (not is_last))
            if is_last:
                return
            self._wake.wait(FLUSH_SECONDS)
            self._wake.clear()

    def _flush(self) -> None:
        if not (rows := self._rows[:]):
            return
        self._is_unchecked = True
        erased = self._finder.trace(rows, self._finder.erasure(self._told[:]))
        if erased:  # their feedback may be with another server
            self._files.note(ERASED, rows[-1].time, sorted(erased))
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
        now = (self._finder.erasure(told), self._files.erased())
        if now != self._purged:
            purge(self._files, now[0])
        with self._lock:
            del self._told[: len(told)]
        self._purged, self._is_unchecked = now, False

    def _warn_once(self, trouble: str, error: Exception, more: str = "") -> None:
        if trouble not in self._troubles:
            self._troubles.add(trouble)
            log.warning("the question log %s: %s%s", trouble, brief(error), more)
