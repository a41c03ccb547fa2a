"""Asks vLLM for tokens and their logprobs under a named adapter, and knows whether it is up."""

import logging
import math
import os
import random
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import openai

from lorakiln.models.endpoint.client import start
from lorakiln.models.endpoint.errors import cause
from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.errors import UnavailableError, brief
from lorakiln.schemas.trust import require_named

log = logging.getLogger(__name__)

TIMEOUT, CONNECT_TIMEOUT = 20.0, 2.0
"""The seconds that vLLM has for each token, and for taking a connection."""
PAUSE = 5.0
"""Once it is down, no question tries it for so many seconds."""
_GREEDY = {"temperature": 0}


class DecodingError(UnavailableError):
    """vLLM is down, or has refused an adapter."""


class VllmClient:
    def __init__(self, url: str) -> None:
        require_named(url)
        self._where = f"ask.adapter_endpoint {url}"
        self._key = os.environ.get("VLLM_API_KEY") or os.environ.get("OPENAI_API_KEY")
        timeout = openai.Timeout(TIMEOUT, connect=CONNECT_TIMEOUT)
        self._client = openai.AsyncOpenAI(
            base_url=url, api_key=self._key or "none", timeout=timeout, max_retries=0
        )
        self.problem: str | None = None
        """Says why it is taken to be down."""
        self.max_model_len = 0
        self._next_check = -math.inf

    def is_up(self) -> bool:
        """Returns what is known. It checks first if it never has, or after an outage's pause."""
        if time.monotonic() >= self._next_check:
            self.check()
        return not self.problem

    def check(self) -> None:
        """Has the base model decode a token, since a server whose engine hangs still lists it."""

        async def probe() -> None:
            with self._reporting():
                listed: Any = await self._client.get("/models", cast_to=object)
                base = next(each for each in listed["data"] if not each.get("parent"))
                body = {"model": base["id"], "prompt": [0], "max_tokens": 1, "logprobs": 0}
                await self._client.post("/completions", body=body | _GREEDY, cast_to=object)
                self.max_model_len = int(base["max_model_len"])
            if self.problem:
                log.warning("%s is up again", self._where)
            self.problem, self._next_check = None, math.inf

        if self.problem:  # no other question waits for this check
            self._next_check = math.inf
        start(probe()).exception()

    async def prompt_logprobs(self, adapter: str, tokens: list[int], places: range) -> list[float]:
        """Returns the logprobs of the prompt's tokens at those places.

        It sends a prefix for each. vLLM's own `prompt_logprobs` would take less work, but on a CPU
        they kill an engine that has LoRA and a second request.
        """
        if not places:
            return []
        body = {"model": adapter, "prompt": [tokens[:n] for n in places], "max_tokens": 1}
        body |= {"logprobs": 0, "logprob_token_ids": sorted({tokens[n] for n in places})}
        body |= {"return_tokens_as_token_ids": True} | _GREEDY
        with self._reporting(adapter):
            reply: Any = await self._client.post("/completions", body=body, cast_to=object)
            return [
                choice["logprobs"]["top_logprobs"][0][f"token_id:{tokens[n]}"]
                for n, choice in zip(places, reply["choices"], strict=True)
            ]

    async def decode(
        self,
        adapter: str,
        tokens: list[int],
        max_tokens: int,
        sampling: Sampling,
        stop_tokens: Sequence[int],
        allowed: Sequence[int],
    ) -> AsyncGenerator[tuple[int, float]]:
        """Yields each token with its logprob, any stop token too. Closing it aborts the request."""
        body = {"model": adapter, "prompt": tokens, "max_tokens": max_tokens, "stream": True}
        body |= {"logprobs": 0, "return_token_ids": True, "allowed_token_ids": allowed or None}
        body |= {"stop_token_ids": stop_tokens, "ignore_eos": True} | _sampling_fields(sampling)
        with self._reporting(adapter):
            chunks: Any = await self._client.post(
                "/completions",
                body=body,
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            ending, last = None, []
            async with chunks:
                async for chunk in chunks:
                    (choice,) = chunk["choices"]
                    logprobs = choice["logprobs"]["token_logprobs"]
                    last = list(zip(choice["token_ids"], logprobs, strict=True))
                    if not (ending := choice.get("finish_reason")):
                        for each in last:
                            yield each
            if ending not in ("stop", "length"):
                raise ValueError("its reply broke off")
        for each in last:  # only now, or the caller would close a connection that can be used again
            yield each

    @contextmanager
    def _reporting(self, adapter: str | None = None) -> Iterator[None]:
        """Raises any failure as a DecodingError, and notes one that isn't the adapter's alone."""
        try:
            yield
        except openai.APIStatusError as error:
            status = error.status_code
            if status in (401, 403):  # the body may echo the key
                raise self._down(f"answers {status}; check VLLM_API_KEY") from None
            said = cause(error.body).replace(self._key or "\0", "***")[:200]
            if adapter and status in (400, 404):
                raise DecodingError(
                    f"{self._where} refuses the adapter {adapter} ({said}); check that it has "
                    "the store's latest adapters, and a --max-lora-rank that covers them"
                ) from None
            advice = "; check that the URL ends in /v1" if status == 404 else ""
            raise self._down(f"answers {status} ({said}){advice}") from None
        except (LookupError, TypeError, AttributeError, StopIteration) as error:
            raise self._down("doesn't reply as vLLM does") from error
        except Exception as error:  # a stream that breaks raises the HTTP library's own errors
            raise self._down(f"doesn't answer: {brief(error)}") from error

    def _down(self, why: str) -> DecodingError:
        problem = f"{self._where} {why}"
        if not self.problem:
            log.warning("%s; `auto` reads until it is back", problem)
        self.problem, self._next_check = problem, time.monotonic() + PAUSE
        return DecodingError(problem)


def _sampling_fields(sampling: Sampling) -> dict[str, Any]:
    """Sets every field, or vLLM would take the model's own defaults. Stops are the caller's."""
    seed = None if sampling.seed is None else random.Random(sampling.seed).getrandbits(63)
    return {
        "temperature": sampling.temperature if sampling.top_p else 0,  # it refuses a top_p of 0
        "top_p": sampling.top_p or 1,
        "top_k": sampling.top_k,
        "min_p": 0,
        "repetition_penalty": 1,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "seed": seed,
    }
