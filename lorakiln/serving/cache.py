"""Keeps what was last read from the store in memory, up to a number of bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from lorakiln.schemas.records import File
from lorakiln.store.parallel import AT_ONCE

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Threads that want the same file share one read. A failed read is not kept."""

    def __init__(self, read: Callable[[File], tuple[Value, int]], limit: int) -> None:
        """`read` also says how many bytes its value takes."""
        self._read = read
        self._limit = limit
        self._lock = threading.Lock()
        self._held: OrderedDict[File, tuple[Future[Value], int]] = OrderedDict()
        self._coming: dict[File, Future[Value]] = {}
        self.bytes = self.hits = self.misses = 0

    def __call__(self, file: File) -> Value:
        return self.fetch([file])[file].result()

    def fetch(self, files: Iterable[File]) -> dict[File, Future[Value]]:
        """Returns at once, and reads the missing ones in parallel."""
        futures, pool = {}, ThreadPoolExecutor(AT_ONCE, "lorakiln-fetch")
        with self._lock:
            for file in dict.fromkeys(files):
                if file in self._held:
                    self.hits += 1
                    self._held.move_to_end(file)
                    futures[file] = self._held[file][0]
                    continue
                self.misses += 1
                if file not in self._coming:
                    self._coming[file] = pool.submit(self._load, file)
                futures[file] = self._coming[file]
        pool.shutdown(wait=False)
        return futures

    def clear(self) -> None:
        with self._lock:
            self._held.clear()
            self.bytes = 0

    def _load(self, file: File) -> Value:
        try:
            value, size = self._read(file)
        except BaseException:
            with self._lock:
                del self._coming[file]
            raise
        with self._lock:
            self._held[file] = self._coming.pop(file), size
            self.bytes += size
            while self.bytes > self._limit:
                self.bytes -= self._held.popitem(last=False)[1][1]
        return value
