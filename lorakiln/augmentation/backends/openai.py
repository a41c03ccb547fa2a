"""Generates through an OpenAI-compatible server, with many requests in flight."""

import asyncio
import json
import logging
import math
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

import openai

from lorakiln.augmentation.backends.base import LLMReply, LLMRequest, OnReplies
from lorakiln.augmentation.backends.concurrency import ConcurrencyLimit
from lorakiln.augmentation.methods import PAIRS_PER_REPLY
from lorakiln.models.endpoint import errors
from lorakiln.models.endpoint.client import Endpoint, start
from lorakiln.models.endpoint.errors import OutageError, ReplyError
from lorakiln.schemas.asking import Message
from lorakiln.schemas.config import Augment, Resources
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.keys import seed
from lorakiln.schemas.results import Device

log = logging.getLogger(__name__)

RESAMPLES = 2
"""A reply that is empty, filtered or refused is sampled again so often before it is a failure."""
_AMBIGUOUS = (OutageError, errors.ForbiddenError)
"""The failures that may be the server's state, or what it does with one text."""
_ROUNDS, _TRIES = 2, 2
"""Tries come in twos, since a load balancer may send every other request to a dead server."""
_CONTROL_TEXT = (
    "The Alder Bridge opened in 1904 and crosses the Teme at Orle. It has five stone arches, and "
    "is 62 metres long. Edith Marsh designed it, and 40 masons built it in three years. A flood "
    "closed it in 1947, so a ferry ran until the spring. Tolls ended in 1961. Lorries over seven "
    "tonnes must use the ford. The county paints its railings green every June."
)


class OpenAIBackend:
    """A back end that threads may share. A request's own fault raises APIError or ReplyError."""

    device = Device("endpoint", None, backend="openai")
    follows_instructions = True

    def __init__(self, recipe: Augment, resources: Resources) -> None:
        timeout, retries = resources.request_timeout, resources.request_retries
        extra_body = json.loads(recipe.extra_body or "{}")
        self._endpoint = Endpoint(
            recipe.endpoint or "", recipe.model, "augment.model", timeout, retries, extra_body
        )
        self.transport = self._endpoint.transport
        self._recipe, self._timeout = recipe, timeout
        self._concurrency = ConcurrencyLimit(resources.requests, timeout)
        self.transport.on_retry = self._concurrency.overloaded
        self._longest_answered: LLMRequest | None = None
        self._calls: set[Future[list[LLMReply]]] = set()
        self.per_call = self._concurrency.maximum
        """A call of `generate` has at most so many requests in flight."""

    @property
    def at_once(self) -> int:
        return int(self._concurrency.limit)

    def generate(self, requests: Sequence[LLMRequest], on_replies: OnReplies) -> list[LLMReply]:
        self._calls.add(call := start(self._generate(requests, on_replies)))
        try:
            replies = call.result()
        finally:
            call.cancel()
            self._calls.discard(call)
        if not (any(reply.text for reply in replies) or all(each.optional for each in requests)):
            raise ReplyError(f"{self.transport.where} sent only empty replies")
        return replies

    def cancel(self) -> None:
        """Drops all open requests. Their calls of `generate` raise CancelledError."""
        for call in self._calls.copy():
            call.cancel()

    def check(self, deadline: float = math.inf) -> None:
        """Raises if there is no server, or it refuses the key, the model or a user's field."""
        left, request = deadline - time.time(), LLMRequest("Say OK.", max_tokens=1, seed=0)
        self.transport.max_wait = min(self.transport.max_wait, max(left, 0))
        call = start(self._endpoint.send(*self._arguments(request)))
        try:
            with suppress(openai.APIError, ValueError):
                call.result(left if left < math.inf else None)
        except TimeoutError:
            log.warning("%s hasn't answered by the deadline", self.transport.where)
        finally:
            call.cancel()

    async def _generate(
        self, requests: Sequence[LLMRequest], on_replies: OnReplies
    ) -> list[LLMReply]:
        replies: dict[int, LLMReply] = {}
        places = asyncio.Semaphore(self.per_call)

        async def fill(n: int) -> None:
            async with places:
                replies[n] = await self._usable(requests[n])
            on_replies(1)

        while missing := [n for n in range(len(requests)) if n not in replies]:
            tasks = {asyncio.create_task(fill(n)): n for n in missing}
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            finally:
                for task in tasks:  # they would only load the server during a trial
                    task.cancel()
            if failed := next((task for task in tasks if task in done and task.exception()), None):
                try:
                    failed.result()
                except _AMBIGUOUS as error:
                    replies[tasks[failed]] = await self._trial(requests[tasks[failed]], error)
                    on_replies(1)
        return [replies[n] for n in range(len(requests))]

    async def _trial(self, request: LLMRequest, error: Exception) -> LLMReply:
        """Tells an outage from a request that always fails, by turns with a control request.

        It returns the reply after all, or raises ReplyError if the control is answered before,
        between and after the request's failures.
        """
        for _ in range(_ROUNDS):
            await self._require_sound(request, error)
            for _ in range(_TRIES):
                with suppress(*_AMBIGUOUS):
                    return await self._usable(request, retry=False)
        await self._require_sound(request, error)
        raise ReplyError(f"it fails while other requests succeed: {error}")

    async def _require_sound(self, failed: LLMRequest, error: Exception) -> None:
        """Sends a control: a request that a sound server answers, and that takes it as long."""
        prompt = self._recipe.prompts.pairs.format(
            title="Orle", text=_CONTROL_TEXT, count=PAIRS_PER_REPLY
        )
        control = self._longest_answered or replace(failed, prompt=prompt)
        # A gateway would answer a prompt that it has seen from its cache.
        control = replace(control, prompt=f"{control.prompt}\n\n{uuid.uuid4().hex[:8]}")
        began, is_timeout = time.monotonic(), isinstance(error, errors.EndpointTimeoutError)
        with suppress(OutageError):
            with suppress(openai.APIError, ReplyError):
                await self._usable(control, retry=False)
            if not (is_timeout and time.monotonic() - began > self._timeout / 2):
                return
        advice = "; if it is only slow, raise resources.request_timeout" if is_timeout else ""
        raise UnavailableError(
            f"{error}{advice}; finished work is kept, and the next bake goes on from there"
        )

    async def _usable(self, request: LLMRequest, retry: bool = True) -> LLMReply:
        # Of the many short questions and answers of these methods, some may well be empty.
        may_be_empty = request.optional or self._recipe.method in ("spans", "sentences")
        for left in reversed(range(RESAMPLES + 1)):
            try:
                if (reply := await self._send(request, retry)).text or may_be_empty:
                    longest = self._longest_answered
                    if longest is None or request.max_tokens > longest.max_tokens:
                        self._longest_answered = request
                    return reply
            except ReplyError:
                if not left:
                    raise
            request = replace(request, seed=seed(request.seed))
        raise ReplyError(f"{self.transport.where} sent an empty reply")

    async def _send(self, request: LLMRequest, retry: bool) -> LLMReply:
        """Sends a request, and retries at a lower limit if our own load may have failed it."""
        while True:
            async with self._concurrency.slot() as above_minimum:
                began = time.monotonic()
                try:
                    reply = await self._endpoint.answer(
                        *self._arguments(request), retry, distrust_cut=True
                    )
                except OutageError:
                    if not above_minimum:
                        raise
                    self._concurrency.overloaded()
                    continue
                self._concurrency.replied(time.monotonic() - began)
                return LLMReply(reply.text, reply.usage.completion_tokens, not reply.truncated)

    def _arguments(self, request: LLMRequest) -> tuple[list[Message], int, dict[str, Any]]:
        sampling: dict[str, Any] = {"temperature": 0}
        if request.seed is not None:
            sampling = self._recipe.model_dump(include={"temperature", "top_p"})
            sampling["seed"] = request.seed
        return [Message("user", request.prompt)], request.max_tokens, sampling
