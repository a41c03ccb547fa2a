"""Decides how many requests an endpoint is sent at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

MIN_CONCURRENCY, MAX_CONCURRENCY = 8, 256
HEAD_START = 1.0
"""The first request is alone for so many seconds at most, to learn what the server refuses."""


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
        self._has_begun = False
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[bool]:
        """Waits in line for a free slot, and yields whether the limit is above its minimum."""
        async with self._queue:
            if self._in_flight and not self._has_begun:
                with suppress(TimeoutError):
                    async with asyncio.timeout(HEAD_START):
                        await self._freed.wait()
                self._has_begun = True
            while self._in_flight + 1 > self.limit:
                self._freed.clear()
                await self._freed.wait()
            self._in_flight += 1
        try:
            yield self.limit >= self._minimum + 1
        finally:
            self._in_flight -= 1
            self._freed.set()

    def replied(self, seconds: float) -> None:
        if seconds > self._timeout / 2:
            self.limit = max(self._minimum, self.limit - 1)
        elif seconds < self._timeout / 4 and 2 * self._in_flight > self.limit:
            more = 1 if self.limit < self._slow_start_below else 1 / self.limit
            self.limit = min(self.maximum, self.limit + more)

    def overloaded(self) -> None:
        self.limit = self._slow_start_below = max(self._minimum, self.limit / 2)
