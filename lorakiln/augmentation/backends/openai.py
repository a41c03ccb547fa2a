"""Generates through an OpenAI-compatible server, with many requests in flight."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import openai

from lorakiln.augmentation.backends.base import LLMReply, LLMRequest, OnReplies
from lorakiln.models.endpoint import Endpoint
from lorakiln.schemas.asking import Message
from lorakiln.schemas.config import Augment, Resources
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.results import Device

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


class OpenAIBackend:
    device = Device("endpoint", None, backend="openai")
    follows_instructions = True

    def __init__(self, recipe: Augment, resources: Resources) -> None:
        limits = resources.request_timeout, resources.request_retries
        self._endpoint = Endpoint(recipe.endpoint or "", recipe.model, "augment.model", *limits)
        self._recipe = recipe
        self._concurrency = ConcurrencyLimit(resources.requests, resources.request_timeout)

    @property
    def at_once(self) -> int:
        return int(self._concurrency.limit)

    def generate(self, requests: Sequence[LLMRequest], on_replies: OnReplies) -> list[LLMReply]:
        replies, cancelled = [], threading.Event()
        with ThreadPoolExecutor(self._concurrency.maximum) as pool:
            try:
                for reply in pool.map(partial(self._send, cancelled), requests):
                    replies.append(reply)
                    on_replies(1)
            finally:
                cancelled.set()  # after an error, those that still wait for a slot are never sent
        return replies

    def _send(self, cancelled: threading.Event, request: LLMRequest) -> LLMReply:
        """Sends a request, and retries at a lower limit if our own load may have failed it."""
        while True:
            with self._concurrency.slot() as above_minimum:
                if cancelled.is_set():
                    raise CancelledError
                began = time.monotonic()
                try:
                    reply = self._complete(request)
                except UnavailableError:
                    if not above_minimum:
                        raise
                    self._concurrency.overloaded()
                    continue
                self._concurrency.replied(time.monotonic() - began)
                return reply

    def check(self) -> None:
        """Raises if there is no server, the key is refused or the model is unknown."""
        with suppress(openai.APIError, ValueError):
            self._complete(LLMRequest("Say OK.", max_tokens=1, seed=None))

    def _complete(self, request: LLMRequest) -> LLMReply:
        recipe = self._recipe
        sampling: dict[str, Any] = {"temperature": 0}
        if request.seed is not None:
            sampling = recipe.model_dump(include={"temperature", "top_p"}) | {"seed": request.seed}
        messages = [Message("user", request.prompt)]
        reply = self._endpoint.complete(messages, request.max_tokens, **sampling)
        if reply.retried:
            self._concurrency.overloaded()
        return LLMReply(reply.text, reply.usage.completion_tokens, not reply.truncated)
