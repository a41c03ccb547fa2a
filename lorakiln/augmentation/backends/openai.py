"""Generates through an OpenAI-compatible server, with many requests in flight."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import openai

from lorakiln.augmentation.backends.base import LLMReply, LLMRequest, OnReplies
from lorakiln.schemas.config import Augment, Resources
from lorakiln.schemas.errors import ConfigError, UnavailableError, brief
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
        # The client backs off between its retries, and waits as long as a 429's Retry-After asks.
        self._client = openai.OpenAI(
            base_url=recipe.endpoint,
            api_key=os.environ.get("OPENAI_API_KEY") or "none",
            timeout=resources.request_timeout,
            max_retries=resources.request_retries,
        )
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
        where = f"the endpoint {recipe.endpoint}"
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=recipe.model,
                messages=[{"role": "user", "content": request.prompt}],
                max_tokens=request.max_tokens,
                **sampling,
            )
        except openai.APIConnectionError as error:
            raise UnavailableError(f"{where} doesn't answer: {brief(error)}") from error
        except openai.APIStatusError as error:
            status = error.status_code
            # The body is left out of these, since servers echo the key that they refuse.
            if status in (401, 403):
                raise ConfigError(f"{where} answers {status}; check OPENAI_API_KEY") from None
            if status == 404:
                raise ConfigError(
                    f"{where} answers 404 for the model {recipe.model}; check augment.model, and "
                    "that the URL ends as the server expects, usually in /v1"
                ) from None
            if status in (408, 429) or status > 500:
                raise UnavailableError(f"{where} still answers {status} after retries") from error
            raise  # this request's fault, so only its passage fails
        if response.retries_taken:
            self._concurrency.overloaded()
        completion = response.parse()
        if not getattr(completion, "choices", None):
            raise ValueError(f"{where} sent something other than a chat completion")
        choice = completion.choices[0]
        tokens = completion.usage.completion_tokens if completion.usage else 0
        return LLMReply(
            (choice.message.content or "").strip(), tokens or 0, choice.finish_reason != "length"
        )
