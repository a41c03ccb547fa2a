"""Copies a job's log to standard error, and finds the bake's result in it."""

import io
import json
import os
import socket
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from typing import Any

from lorakiln.pipelines.submit.client import JobsClient
from lorakiln.schemas.errors import LorakilnError

_BREAKS = (OSError, HTTPException, LorakilnError)
_MAX_RECONNECT_SECONDS = 30


class JobLog:
    def __init__(self, client: JobsClient, id: str, show: bool) -> None:
        self._client, self._id, self._show = client, id, show
        self._shown = 0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._stream: HTTPResponse | None = None

    def __enter__(self) -> None:
        if self._show:
            threading.Thread(target=self._follow, name="lorakiln-job-log", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        """Ends the stream, which Ray would keep open even after the job."""
        with self._lock, suppress(OSError, AttributeError):  # it may have ended by itself
            self._closed.set()
            if self._stream:
                with socket.socket(fileno=os.dup(self._stream.fileno())) as connection:
                    connection.shutdown(socket.SHUT_RDWR)

    def finish(self, text: str) -> dict[str, Any] | None:
        """Takes the whole log, shows what the stream missed, and returns the last result in it."""
        lines = text.split("\n")
        if self._show:
            self._print(lines[self._shown :])
        return next(filter(None, map(_result, reversed(lines))), None)

    def _follow(self) -> None:
        """Streams the log, from its start again after each break. It fails until the job runs."""
        pause = 0.25
        while not self._closed.is_set():
            with suppress(*_BREAKS), self._client.stream_logs(self._id) as stream:
                with self._lock:
                    if self._closed.is_set():
                        return
                    self._stream = stream
                for number, line in enumerate(io.TextIOWrapper(stream, "utf-8", "replace")):
                    with self._lock:
                        if number == self._shown and line[-1] == "\n" and not self._closed.is_set():
                            self._print([line[:-1]])
                            self._shown += 1
            self._closed.wait(pause := min(2 * pause, _MAX_RECONNECT_SECONDS))

    def _print(self, lines: Iterable[str]) -> None:
        for line in (line for line in lines if line and not _result(line)):
            print(line, file=sys.stderr, flush=True)


def _result(line: str) -> dict[str, Any] | None:
    """Returns the line's object if it is what `bake --json` prints: a report or an error."""
    with suppress(ValueError):
        value, _ = json.JSONDecoder().raw_decode(line) if line.startswith("{") else ({}, 0)
        if value.keys() == {"error"} or value.keys() >= {"snapshot", "committed", "passages"}:
            return value
    return None
