"""Posts requests to an endpoint, retries what may pass, and explains what doesn't."""

import asyncio
import os
import re
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import openai
import tenacity

from lorakiln.models.endpoint import errors
from lorakiln.schemas.errors import ConfigError, UnavailableError, brief
from lorakiln.schemas.trust import require_named

MAX_RETRY_AFTER = 120.0
"""The most seconds to wait. A longer wait is left to whoever runs the command again."""
_BACKOFF = tenacity.wait_exponential(0.375, max=6) + tenacity.wait_random_exponential(0.125, max=2)
"""Pauses that double from 0.5 s to 8 s, whose last quarter is random."""
_QUOTA_RECHECK_SECONDS = 60
_OUTAGES = {429: errors.RateLimitError, 500: errors.ServerError}
_BAD_KEY = re.compile(r"API.key.(?:not valid|invalid|expired)|valid API key", re.IGNORECASE)


class Transport:
    def __init__(self, url: str, model: str, setting: str, timeout: float, retries: int) -> None:
        """Takes in `setting` the name under which errors mention the model's setting."""
        self._key = os.environ.get("OPENAI_API_KEY")
        self.where, self._model, self._setting = f"the endpoint {url}", model, setting
        self._url, self._timeout, self._retries = url, timeout, retries
        self.max_wait = MAX_RETRY_AFTER
        self.on_retry: Callable[[], None] = lambda: None
        """A callback for each retry, so that a caller can send less at once."""
        self.paused_until = 0.0
        """No request is sent before this time, in seconds since the epoch."""
        self._halted = ""
        """Says why the pause isn't worth waiting out, if it isn't."""
        self._replies = 0

    @cached_property
    def _client(self) -> openai.AsyncOpenAI:
        # The client's own timeout starts again with each byte, and its retries are each
        # request's own, while a Retry-After is meant for all.
        return openai.AsyncOpenAI(
            base_url=self._url, api_key=self._key or "none", timeout=None, max_retries=0
        )

    async def post(self, fields: dict[str, Any], retry: bool = True) -> Any:
        """Returns the reply's JSON. A rate limit is retried even without `retry`."""
        require_named(self._url)
        passing = errors.OutageError if retry else errors.RateLimitError
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(passing),
            wait=lambda state: 0 if self.paused_until > time.time() else _BACKOFF(state),
            stop=tenacity.stop_after_attempt(1 + self._retries),
            before_sleep=lambda state: self.on_retry(),
            reraise=True,
        )
        while True:
            replies = self._replies
            try:
                return await retrying(self._post_once, fields)
            except errors.RateLimitError:
                # A rate limit that lets other requests through is only a queue.
                if not self._retries or self._replies == replies:
                    raise

    async def _post_once(self, fields: dict[str, Any]) -> Any:
        while (left := self.paused_until - time.time()) > 0:
            if self._halted:
                raise UnavailableError(self._halted)
            await asyncio.sleep(left)
        self._halted = ""
        create = self._client.chat.completions.with_raw_response.create
        try:
            async with asyncio.timeout(self._timeout):
                raw = await create(model=self._model, messages=[], extra_body=fields)
        except TimeoutError:
            late = f"{self.where} doesn't answer in full within {self._timeout:g} s"
            raise errors.EndpointTimeoutError(late) from None
        except openai.APIConnectionError as error:
            raise errors.OutageError(f"{self.where} doesn't answer: {brief(error)}") from error
        except openai.APIStatusError as error:
            self._raise_unless_own(error.status_code, error.body, error.response.headers)
            raise
        try:
            body = raw.http_response.json()
        except ValueError:  # a proxy's page, say
            raise errors.OutageError(f"{self.where} sent a reply that is no JSON") from None
        # A gateway that has sent its 200 early reports the failure behind it in the body.
        if isinstance(body, dict) and (failure := body.get("error")):
            code = str(failure.get("code")) if isinstance(failure, dict) else ""
            self._raise_unless_own(int(code) if code.isdecimal() else 200, failure, raw.headers)
            raise errors.ReplyError(f"{self.where} sent an error: {self.quoted(failure)}")
        self._replies += 1
        return body

    def _raise_unless_own(self, status: int, body: object, headers: Mapping[str, str]) -> None:
        """Raises the error for a failure, unless it is clearly this request's alone."""
        answers, wait = f"{self.where} answers {status}", errors.retry_after(headers, body)
        if errors.is_out_of_quota(status, body, wait):
            advice = "once it has more, run this again: finished work is kept"
            message = f"{self.where} says that the quota is used up ({self.quoted(body)}); {advice}"
            raise self._halt(wait or _QUOTA_RECHECK_SECONDS, message)
        # The body is left out of these, since servers echo part of the key that they refuse.
        if status in (401, 403) or _BAD_KEY.search(errors.cause(body)):
            kind = errors.ForbiddenError if status == 403 else ConfigError
            raise kind(f"{answers}; check OPENAI_API_KEY") from None
        if status == 404:
            raise ConfigError(
                f"{answers} for the model {self._model}; check {self._setting}, and that the URL "
                "ends as the server expects, usually in /v1"
            ) from None
        if status in (408, 409, 429) or 500 <= status < 600:
            if wait and wait > self.max_wait:
                advice = "run this again after that: finished work is kept"
                raise self._halt(wait, f"{answers}, and asks for a wait of {wait:.0f} s; {advice}")
            self.paused_until = max(self.paused_until, time.time() + (wait or 0))
            outage = _OUTAGES.get(status, errors.OutageError)
            raise outage(f"{self.where} still answers {status} after retries: {self.quoted(body)}")

    def _halt(self, seconds: float, message: str) -> UnavailableError:
        self.paused_until, self._halted = time.time() + seconds, message
        return UnavailableError(message)

    def quoted(self, body: object) -> str:
        """Returns the start of what the server said, without the key."""
        said = errors.cause(body)
        return (said.replace(self._key, "***") if self._key else said)[:200]
