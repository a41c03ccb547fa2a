"""Repeats a request that failed for a passing reason, with exponential backoff and jitter."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import tenacity
from tenacity import RetryCallState

from lorakiln.schemas.errors import UnavailableError

log = logging.getLogger(__name__)

Value = TypeVar("Value")

SECONDS = 60.0
BRIEF_SECONDS = 0.5
"""The time to try for where waiting is unlikely to help: a wrong address, or a known outage."""
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 4.0
_QUIET_SECONDS = 10
"""A shorter wait is not worth a warning."""

_condition: ContextVar[Callable[[], bool]] = ContextVar("condition", default=lambda: True)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class TransientError(UnavailableError):
    """A failure after which the same request may work in a moment."""


class NeverReachedError(TransientError):
    """A server that has never answered takes no connection, so its address may be wrong."""


def retrying_only_if(condition: Callable[[], bool]) -> AbstractContextManager[None]:
    """Asks the condition just before each repetition of a request that this thread makes."""
    return _setting(_condition, condition)


def retrying_for(seconds: float) -> AbstractContextManager[None]:
    """Lets this thread neither repeat a request nor pause for one beyond so many seconds."""
    return _setting(_deadline, min(time.monotonic() + seconds, _deadline.get()))


@contextmanager
def _setting(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Retries:
    """Retries the requests to one server. Threads may share it."""

    def __init__(self) -> None:
        self._gave_up = self._warned = -math.inf

    def __call__(self, request: Callable[[], Value]) -> Value:
        began = time.monotonic()
        # Else a command would wait out the same outage again for each step of its cleaning up.
        seconds = BRIEF_SECONDS if began < self._gave_up + SECONDS / 6 else SECONDS
        left = _deadline.get() - began

        def warn(state: RetryCallState) -> None:
            if (now := time.monotonic()) > max(began + _QUIET_SECONDS, self._warned + SECONDS):
                self._warned = now
                log.warning("%s; trying for up to %.0f s", _failure(state), min(seconds, left))

        half = {"multiplier": FIRST_PAUSE / 2, "max": LONGEST_PAUSE / 2}
        stop = tenacity.stop_after_delay(seconds) | tenacity.stop_before_delay(left)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            wait=tenacity.wait_exponential(**half) + tenacity.wait_random_exponential(**half),
            stop=lambda state: stop(state) or _is_misaddressed(state),
            before=_require_condition,
            before_sleep=warn,
            reraise=True,
        )
        try:
            result = retrying(request)
        except NeverReachedError as error:
            raise UnavailableError(f"{error}; check the endpoint's address") from error
        except TransientError as error:
            if (waited := time.monotonic() - began) >= seconds:
                self._gave_up = time.monotonic()
            raise UnavailableError(f"{error} (tried for {waited:.0f} s)") from error
        self._gave_up = -math.inf
        return result


def _failure(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _is_misaddressed(state: RetryCallState) -> bool:
    has_tried = state.attempt_number > 1 and time.monotonic() >= state.start_time + BRIEF_SECONDS
    return has_tried and isinstance(_failure(state), NeverReachedError)


def _require_condition(state: RetryCallState) -> None:
    condition = _condition.get()
    with retrying_only_if(lambda: True):  # it may make requests of its own
        if state.attempt_number > 1 and not condition():
            raise UnavailableError("a request failed, and is no longer wanted")
