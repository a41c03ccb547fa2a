"""Keeps what was last read from the store in memory, up to a number of bytes."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

from lorakiln.objects.retry import retrying_for
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import File
from lorakiln.store.parallel import MAX_THREADS

Value = TypeVar("Value")

MAX_OVERDUE = 8
"""With so many reads overdue the store is taken to hang, and no more are begun."""


class Cache(Generic[Value]):
    """Caches by least recent use. Threads share one read, and a failed read isn't kept."""

    def __init__(
        self, read: Callable[[File], tuple[Value, int]], limit: int, timeout: float = math.inf
    ) -> None:
        """`read` also says how many bytes its value takes. `timeout` is in seconds."""
        self._read = read
        self._limit = limit
        self._timeout = timeout
        self._lock = threading.Lock()
        self._held: OrderedDict[File, tuple[Future[Value], int]] = OrderedDict()
        self._pending: dict[File, tuple[Future[Value], float]] = {}
        self.bytes = self.hits = self.misses = 0

    def __call__(self, file: File) -> Value:
        return self.fetch([file])[file].result()

    def fetch(
        self,
        files: Iterable[File],
        meanwhile: Callable[[], None] = lambda: None,
        timeout: float = math.inf,
    ) -> dict[File, Future[Value]]:
        """Reads the missing ones in parallel. Each future is done, and has failed if its read is
        overdue. That read goes on, for whoever wants it next.
        """
        places, timeout = threading.Semaphore(MAX_THREADS), min(timeout, self._timeout)
        with self._lock:
            reads = {file: self._found(file, places) for file in dict.fromkeys(files)}
        futures = {}
        for file, (future, begun) in reads.items():
            while not future.done() and time.monotonic() < begun + timeout:
                meanwhile()
                wait([future], 0.05)
            futures[file] = future if future.done() else _timed_out(file)
        return futures

    def clear(self) -> None:
        """Forgets everything. A read under way still reaches its callers, but isn't kept."""
        with self._lock:
            self._pending.clear()
            self._held.clear()
            self.bytes = 0

    def _found(self, file: File, places: threading.Semaphore) -> tuple[Future[Value], float]:
        now = time.monotonic()
        if file in self._held:
            self.hits += 1
            self._held.move_to_end(file)
            return self._held[file][0], now
        self.misses += 1
        if file not in self._pending:
            overdue = sum(begun + self._timeout < now for _, begun in self._pending.values())
            if overdue >= MAX_OVERDUE:
                return _timed_out(file), now
            self._pending[file] = (future := Future[Value]()), now
            # Not a pool's thread, for which a process that is told to stop would wait.
            threading.Thread(target=self._load, args=(file, future, places), daemon=True).start()
        return self._pending[file]

    def _load(self, file: File, future: Future[Value], places: threading.Semaphore) -> None:
        try:
            with retrying_for(self._timeout), places:
                value, size = self._read(file)
        except BaseException as error:
            with self._lock:
                self._end_read(file, future)
            future.set_exception(error)
            return
        with self._lock:
            if self._end_read(file, future):
                self._held[file] = future, size
                self.bytes += size
            while self.bytes > self._limit:
                self.bytes -= self._held.popitem(last=False)[1][1]
            future.set_result(value)

    def _end_read(self, file: File, future: Future[Value]) -> bool:
        """Returns False if the cache was cleared after this read began."""
        if is_current := file in self._pending and self._pending[file][0] is future:
            del self._pending[file]
        return is_current


def _timed_out(file: File) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(UnavailableError(f"the store is too slow to give {file.uri}"))
    return future
