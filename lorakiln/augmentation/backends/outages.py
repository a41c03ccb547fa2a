"""Tells an outage from a request that an endpoint always fails on, by trying both by turns."""

import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

import openai

from lorakiln.augmentation.backends.base import LLMReply, LLMRequest
from lorakiln.augmentation.methods import PAIRS_PER_REPLY
from lorakiln.models.endpoint.errors import (
    EndpointTimeoutError,
    ForbiddenError,
    OutageError,
    ReplyError,
)
from lorakiln.schemas.config import Augment
from lorakiln.schemas.errors import UnavailableError

AMBIGUOUS = (OutageError, ForbiddenError)
"""These may be the server's state, or what it does with one text."""
ROUNDS, TRIES = 2, 2
"""Tries come in twos, since a load balancer may send every other request to a dead server."""
_TEXT = (
    "The Alder Bridge opened in 1904 and crosses the Teme at Orle. It has five stone arches, and "
    "is 62 metres long. Edith Marsh designed it, and 40 masons built it in three years. A flood "
    "closed it in 1947, so a ferry ran until the spring. Tolls ended in 1961. Lorries over seven "
    "tonnes must use the ford. The county paints its railings green every June."
)


class Control:
    """Holds a request that a sound server answers, and that takes it as long as any other."""

    def __init__(self, recipe: Augment, timeout: float) -> None:
        self._prompt = recipe.prompts.pairs.format(title="Orle", text=_TEXT, count=PAIRS_PER_REPLY)
        self._timeout = timeout
        self._answered: LLMRequest | None = None

    def answered(self, request: LLMRequest) -> None:
        if self._answered is None or request.max_tokens > self._answered.max_tokens:
            self._answered = request

    async def retry(
        self,
        request: LLMRequest,
        error: BaseException,
        send_once: Callable[[LLMRequest], Awaitable[LLMReply]],
    ) -> LLMReply:
        """Returns a failed request's reply after all, or raises ReplyError if it alone fails.

        That takes a control request that is answered before, between and after its failures.
        """
        for _ in range(ROUNDS):
            await self._require_sound(request, error, send_once)
            for _ in range(TRIES):
                with suppress(*AMBIGUOUS):
                    return await send_once(request)
        await self._require_sound(request, error, send_once)
        raise ReplyError(f"it fails while other requests succeed: {error}")

    async def _require_sound(
        self,
        request: LLMRequest,
        error: BaseException,
        send_once: Callable[[LLMRequest], Awaitable[LLMReply]],
    ) -> None:
        control, began = self._answered or replace(request, prompt=self._prompt), time.monotonic()
        is_timeout = isinstance(error, EndpointTimeoutError)
        # A gateway would answer a prompt that it has seen from its cache.
        with suppress(OutageError):
            with suppress(openai.APIError, ReplyError):
                await send_once(
                    replace(control, prompt=f"{control.prompt}\n\n{uuid.uuid4().hex[:8]}")
                )
            if not (is_timeout and time.monotonic() - began > self._timeout / 2):
                return
        advice = "; if it is only slow, raise resources.request_timeout" * is_timeout
        raise UnavailableError(
            f"{error}{advice}; finished work is kept, and the next bake goes on from there"
        )
