"""Closes connections that keep the server waiting, so that they can't use up its descriptors."""

import asyncio
import resource
import socket
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from lorakiln.server import limits

ACCEPTED_AT_ONCE = 16
"""Asyncio accepts up to its `backlog` of sockets before any can be closed to make room."""


class Listener(socket.socket):
    def listen(self, backlog: int = 0, /) -> None:
        """Keeps the kernel's queue long, whatever asyncio's `backlog` is."""
        super().listen(limits.BACKLOG)


class TimedConnection(H11Protocol):
    """Gives a client the keep-alive's time to send a request's headers, or to read a reply.

    Uvicorn's own timer starts only after a reply, and any byte stops it.
    """

    def __init__(self, waiting: dict["TimedConnection", asyncio.TimerHandle], **given: Any) -> None:
        """Joins `waiting`, a server's idle connections, of which the longest idle comes first."""
        super().__init__(**given)
        self._waiting = waiting

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._update_timer()
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if len(self.connections) > min(limits.CONNECTIONS, descriptors // 2):
            next(iter(self._waiting)).drop()  # this one, if all others are at work

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_timer()

    def handle_events(self) -> None:
        super().handle_events()
        self._update_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._update_timer()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._update_timer()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._update_timer()

    def drop(self) -> None:
        self._stop_timer()
        self.connections.discard(self)
        self.transport.abort()

    def _update_timer(self) -> None:
        is_at_work = self.cycle and not (self.cycle.response_complete or self.flow.write_paused)
        if is_at_work or self not in self.connections:
            self._stop_timer()
        elif self not in self._waiting:
            self._waiting[self] = self.loop.call_later(self.timeout_keep_alive, self.drop)

    def _stop_timer(self) -> None:
        if timer := self._waiting.pop(self, None):
            timer.cancel()
