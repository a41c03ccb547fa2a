"""Adapts the number of requests in flight to an endpoint, as TCP adapts its window."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

MIN_CONCURRENCY, MAX_CONCURRENCY = 8, 256


class ConcurrencyLimit:
    """Limits the requests in flight, and raises the limit only while replies come promptly.

    A batching server needs hundreds to be busy, but a serial or rate-limited one fails so many.
    """

    def __init__(self, fixed: int | None, timeout: float) -> None:
        self._minimum, self.maximum = fixed or MIN_CONCURRENCY, fixed or MAX_CONCURRENCY
        self.limit = float(self._minimum)
        self._slow_start_below = float(self.maximum)
        self._timeout = timeout
        self._in_flight = 0
        self._changed = threading.Condition()

    @contextmanager
    def slot(self) -> Iterator[bool]:
        """Waits for a free slot, and yields whether the limit is above its minimum."""
        with self._changed:
            self._changed.wait_for(lambda: self._in_flight + 1 <= self.limit)
            self._in_flight += 1
            above_minimum = self.limit >= self._minimum + 1
        try:
            yield above_minimum
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify(2)  # one for this slot, and one if the limit has grown

    def replied(self, seconds: float) -> None:
        with self._changed:
            if seconds > self._timeout / 2:
                self.limit = max(self._minimum, self.limit - 1)
            elif seconds < self._timeout / 4 and 2 * self._in_flight > self.limit:
                more = 1 if self.limit < self._slow_start_below else 1 / self.limit
                self.limit = min(self.maximum, self.limit + more)

    def overloaded(self) -> None:
        with self._changed:
            self.limit = self._slow_start_below = max(self._minimum, self.limit / 2)
