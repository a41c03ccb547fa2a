"""Finds how many requests an endpoint can have open, much as TCP finds its window."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

FEWEST, MOST = 8, 256


class ConcurrencyLimit:
    """A batching server needs hundreds of requests to be busy. One that answers them in turn, or
    limits their rate, would fail so many. So the limit grows only while replies come promptly.
    """

    def __init__(self, fixed: int | None, timeout: float) -> None:
        self._fewest, self.most = fixed or FEWEST, fixed or MOST
        self.limit = float(self._fewest)
        self._doubles_below = float(self.most)
        self._timeout = timeout
        self._open = 0
        self._changed = threading.Condition()

    @contextmanager
    def slot(self) -> Iterator[bool]:
        """Waits for room. Yields whether the limit has been raised."""
        with self._changed:
            self._changed.wait_for(lambda: self._open + 1 <= self.limit)
            self._open += 1
            crowded = self.limit >= self._fewest + 1
        try:
            yield crowded
        finally:
            with self._changed:
                self._open -= 1
                self._changed.notify(2)  # one for this place, and one if the limit has grown

    def replied(self, seconds: float) -> None:
        with self._changed:
            if seconds > self._timeout / 2:
                self.limit = max(self._fewest, self.limit - 1)
            elif seconds < self._timeout / 4 and 2 * self._open > self.limit:
                more = 1 if self.limit < self._doubles_below else 1 / self.limit
                self.limit = min(self.most, self.limit + more)

    def overloaded(self) -> None:
        with self._changed:
            self.limit = self._doubles_below = max(self._fewest, self.limit / 2)
