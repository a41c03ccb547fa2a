"""Gives each request a thread, or a place in the queue, or a quick refusal."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

from starlette.types import Receive

from lorakiln.objects.retry import retrying_for
from lorakiln.server import limits
from lorakiln.server.errors import ApiError, DisconnectedError

Result = TypeVar("Result")
Work = Callable[[Callable[[str], None]], Result]
"""A request's work. It gives its text so far to a callback, which raises once the client leaves."""


class Admission:
    def __init__(self, max_queue: int) -> None:
        self._threads = ThreadPoolExecutor(limits.AT_WORK, "lorakiln-request")
        self._most = limits.AT_WORK + max_queue
        self.under_way: set[object] = set()

    def start(self, work: Work[Result], receive: Receive) -> "Ticket[Result]":
        if len(self.under_way) >= self._most:
            cause = f"the server has {self._most} requests under way; try again shortly"
            raise ApiError(429, "queue_full", cause)
        ticket = Ticket(self._threads, work, receive)
        self.under_way.add(ticket.future)
        ticket.future.add_done_callback(self.under_way.discard)
        return ticket


class Ticket(Generic[Result]):
    """Lets the event loop follow, await and cancel a request's work."""

    def __init__(self, threads: ThreadPoolExecutor, work: Work[Result], receive: Receive) -> None:
        self.text = ""
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._disconnected = threading.Event()
        self._disconnect_watcher = asyncio.create_task(self._await_disconnect(receive))
        self.future = threads.submit(self._run, work)
        self.future.add_done_callback(lambda _: self._wake())

    async def grows(self) -> bool:
        """Waits for more text, and returns False once the work has ended."""
        if not self.future.done():
            await self._changed.wait()
            self._changed.clear()
        if self._disconnected.is_set() and not self.future.done():
            raise DisconnectedError
        return not self.future.done()

    async def result(self) -> Result:
        try:
            while await self.grows():
                pass
            if self.future.cancelled():
                raise DisconnectedError
            return self.future.result()
        finally:
            self.leave()

    def leave(self) -> None:
        self._disconnected.set()
        self._changed.set()
        self.future.cancel()
        self._disconnect_watcher.cancel()

    async def _await_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self.leave()

    def _run(self, work: Work[Result]) -> Result:
        with retrying_for(limits.STORE_SECONDS):  # a client won't wait out an outage as a bake does
            return work(self._on_text)

    def _on_text(self, text: str) -> None:
        if self._disconnected.is_set():
            raise DisconnectedError
        if text != self.text:
            self.text = text
            self._wake()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # a shutdown that ran out of time has closed the loop
            self._loop.call_soon_threadsafe(self._changed.set)
