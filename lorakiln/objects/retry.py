"""Repeats a request that failed for a passing reason, with exponential backoff and jitter."""

import logging
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from lorakiln.schemas.errors import UnavailableError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

SECONDS = 60.0
BRIEF_SECONDS = 0.5
"""Applies where waiting is unlikely to help: to a wrong address, and just after giving up."""
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 4.0

_condition: ContextVar[Callable[[], bool]] = ContextVar("condition", default=lambda: True)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class TransientError(UnavailableError):
    """The same request may work in a moment."""


class NeverReachedError(TransientError):
    """A server that has never answered takes no connection, so its address may be wrong."""


@contextmanager
def retrying_only_if(condition: Callable[[], bool]) -> Iterator[None]:
    """Asks the condition just before each repetition of a request that this thread makes."""
    token = _condition.set(condition)
    try:
        yield
    finally:
        _condition.reset(token)


@contextmanager
def retrying_for(seconds: float) -> Iterator[None]:
    """Lets this thread neither repeat a request nor pause for one beyond so many seconds."""
    token = _deadline.set(min(time.monotonic() + seconds, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)


class Retries:
    """Retries the requests to one server. Threads may share it."""

    def __init__(self) -> None:
        self._gave_up = self._warned = -math.inf

    def __call__(self, request: Callable[[], Result]) -> Result:
        began, pause = time.monotonic(), FIRST_PAUSE
        # Else a command would wait out the same outage again for each step of its cleaning up.
        is_down = began < self._gave_up + SECONDS / 6
        seconds = BRIEF_SECONDS if is_down else SECONDS
        while True:
            try:
                result = request()
            except TransientError as error:
                waited = time.monotonic() - began
                if isinstance(error, NeverReachedError):
                    if pause > FIRST_PAUSE and waited >= BRIEF_SECONDS:
                        raise UnavailableError(f"{error}; check the endpoint's address") from error
                elif waited >= seconds:
                    self._gave_up = time.monotonic()
                    raise UnavailableError(f"{error} (tried for {waited:.0f} s)") from error
                jittered = random.uniform(pause / 2, pause)
                if time.monotonic() + jittered >= _deadline.get():
                    raise UnavailableError(str(error)) from error
                if pause == LONGEST_PAUSE and time.monotonic() > self._warned + SECONDS:
                    self._warned = time.monotonic()
                    limit = min(seconds, _deadline.get() - began)
                    log.warning("%s; trying for up to %.0f s", error, limit)
                time.sleep(jittered)
                pause = min(2 * pause, LONGEST_PAUSE)
                if not _may_retry():
                    raise UnavailableError(str(error)) from error
            else:
                self._gave_up = -math.inf
                return result


def _may_retry() -> bool:
    condition = _condition.get()
    with retrying_only_if(lambda: True):  # it may make requests of its own
        return condition()
