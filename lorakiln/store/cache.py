"""Keeps what was last read from the store in memory, up to a number of bytes."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

from lorakiln.objects.retry import retrying_for
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import File
from lorakiln.store.parallel import MAX_THREADS

Value = TypeVar("Value")

MAX_OVERDUE = 8
"""With so many reads overdue the store is taken to hang, and no more are begun."""


class _Read(Future[Value]):
    def __init__(self) -> None:
        super().__init__()
        self.begun = time.monotonic()
        self.bytes = 0


class Cache(Generic[Value]):
    """Caches by least recent use. Threads share one read, and a failed read isn't kept."""

    def __init__(
        self, read: Callable[[File], tuple[Value, int]], limit: int, timeout: float = math.inf
    ) -> None:
        """Holds `limit` bytes. `read` returns a value and its bytes; `timeout` is in seconds."""
        self._read = read
        self._timeout = timeout
        self._lock = threading.Lock()
        self._held = LRUCache[File, _Read[Value]](limit, lambda read: read.bytes)
        self._pending: dict[File, _Read[Value]] = {}
        self.hits = self.misses = 0

    @property
    def bytes(self) -> int:
        return int(self._held.currsize)

    def __call__(self, file: File) -> Value:
        return self.fetch([file])[file].result()

    def fetch(
        self,
        files: Iterable[File],
        meanwhile: Callable[[], None] = lambda: None,
        timeout: float = math.inf,
    ) -> dict[File, Future[Value]]:
        """Returns a finished future for each file, and reads the missing ones in parallel.

        A future has failed if its read is overdue. That read goes on, for whoever wants it next.
        """
        places, timeout = threading.Semaphore(MAX_THREADS), min(timeout, self._timeout)
        with self._lock:
            reads = {file: self._find(file, places) for file in dict.fromkeys(files)}
        for read in reads.values():
            while not read.done() and time.monotonic() < read.begun + timeout:
                meanwhile()
                wait([read], 0.05)
        return {file: read if read.done() else _timed_out(file) for file, read in reads.items()}

    def clear(self) -> None:
        """Forgets everything. A read under way still reaches its callers, but isn't kept."""
        with self._lock:
            self._pending = {}
            self._held.clear()

    def _find(self, file: File, places: threading.Semaphore) -> _Read[Value]:
        if file in self._held:
            self.hits += 1
            return self._held[file]
        self.misses += 1
        if file not in self._pending:
            long_ago = time.monotonic() - self._timeout
            if sum(read.begun < long_ago for read in self._pending.values()) >= MAX_OVERDUE:
                return _timed_out(file)
            self._pending[file] = _Read()
            # Not a pool's thread, for which a process that is told to stop would wait.
            given = file, self._pending, places
            threading.Thread(target=self._load, args=given, daemon=True).start()
        return self._pending[file]

    def _load(
        self, file: File, pending: dict[File, _Read[Value]], places: threading.Semaphore
    ) -> None:
        read = pending[file]
        try:
            with retrying_for(self._timeout), places:
                value, read.bytes = self._read(file)
        except BaseException as error:
            with self._lock:
                pending.pop(file).set_exception(error)
            return
        with self._lock:
            was_cleared = pending is not self._pending
            if not was_cleared and read.bytes <= self._held.maxsize:
                self._held[file] = read
            pending.pop(file).set_result(value)


def _timed_out(file: File) -> _Read[Any]:
    read = _Read[Any]()
    read.set_exception(UnavailableError(f"the store is too slow to give {file.uri}"))
    return read
