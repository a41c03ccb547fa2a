"""Generates on vLLM. The prompts, the routing rule and the stops are those of the local path."""

import asyncio
import math
from collections import abc
from concurrent.futures import wait
from contextlib import aclosing
from pathlib import Path
from typing import TypeVar

from transformers import AutoConfig

from lorakiln.generation.composition import Composition
from lorakiln.generation.request import (
    GenerationRequest,
    GenerationResult,
    UndecodedError,
    runs_alone,
)
from lorakiln.generation.sequence import LIKELIHOOD_WEIGHT, Sequence
from lorakiln.models.chat import Chat
from lorakiln.models.endpoint.client import start
from lorakiln.models.endpoint.vllm import DecodingError, VllmClient
from lorakiln.models.loading import context_length, loading
from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.records import File

Result = TypeVar("Result")

_SHOW_SECONDS = 0.02


class RemoteGenerator:
    """Holds the base model's tokenizer, and none of its weights. Threads may share it."""

    def __init__(self, url: str, base: Path, base_fingerprint: str) -> None:
        self.client = VllmClient(url)
        self._chat = Chat.load(base, base_fingerprint)
        with loading(base):
            config = AutoConfig.from_pretrained(base, trust_remote_code=False)
        self._context_length = context_length(config)
        self.decoded = self.failed = 0
        """Count requests."""

    @staticmethod
    def takes(request: GenerationRequest) -> bool:
        """Says whether vLLM can decode the request. It is never sent a stored text."""
        count = len({hit.adapter for hit in request.hits if hit.adapter})
        is_bare = not request.texts and request.strength == 1
        return is_bare and count > 0 and runs_alone(request.rule, count)

    def token_ends(self, text: str) -> list[int]:
        return self._chat.token_ends(text)

    def generate(
        self,
        requests: abc.Sequence[GenerationRequest],
        name: abc.Callable[[File], str],
        max_tokens: int,
        sampling: Sampling,
        on_text: abc.Callable[[str], None],
    ) -> list[GenerationResult]:
        """Answers the requests at once. If `on_text` raises, they are aborted."""
        if not self.client.is_up():
            raise self._failure(requests, str(self.client.problem))
        limit = min(self._context_length, self.client.max_model_len)
        compositions = [Composition(request, self._chat, limit) for request in requests]
        seqs: list[list[Sequence]] = [[] for _ in requests]

        async def complete(each: Composition, own: list[Sequence]) -> None:
            if each.fits:
                await self._route(each, name)
                names = [name(each.files[n]) for n in each.shares]
                own += [Sequence(each.prompt(max_tokens, sampling), self._chat) for _ in names]
                await _all(map(self._decode, names, own))

        futures = [start(complete(*each)) for each in zip(compositions, seqs, strict=True)]
        try:
            while wait(futures, _SHOW_SECONDS).not_done:
                on_text(seqs[0][0].text if list(map(len, seqs)) == [1] else "")
        finally:
            for future in futures:
                future.cancel()
        errors = {n: error for n, future in enumerate(futures) if (error := future.exception())}
        self.decoded += len(requests) - len(errors)
        for error in errors.values():
            if not isinstance(error, DecodingError):
                raise error
        if errors:
            raise self._failure([requests[n] for n in errors], str(errors[min(errors)]))
        return list(map(Composition.reply, compositions, seqs))

    async def _route(self, each: Composition, name: abc.Callable[[File], str]) -> None:
        if routing := each.routing_prompt():
            given = routing.tokens, routing.routing_tokens
            names = (name(each.files[n]) for n in each.shares)
            logprobs = await _all(self.client.prompt_logprobs(n, *given) for n in names)
            scores = [
                math.log(share) + LIKELIHOOD_WEIGHT * sum(own)
                for share, own in zip(routing.shares, logprobs, strict=True)
            ]
            each.decide(scores.index(max(scores)))

    async def _decode(self, adapter: str, seq: Sequence) -> None:
        prompt = seq.prompt
        given = prompt.max_tokens, prompt.sampling, self._chat.stop_tokens, prompt.allowed
        async with aclosing(self.client.decode(adapter, prompt.tokens, *given)) as tokens:
            async for token, logprob in tokens:
                seq.append(token, logprob)
                if seq.ended:
                    return
        seq.append(self._chat.end_of_turn, 0)  # vLLM was started with a stop of its own

    def _failure(self, requests: abc.Sequence[GenerationRequest], why: str) -> UndecodedError:
        self.failed += len(requests)
        error = UndecodedError(why)
        error.files = {hit.adapter for each in requests for hit in each.hits if hit.adapter}
        return error


async def _all(work: abc.Iterable[abc.Awaitable[Result]]) -> list[Result]:
    """Runs the work at once, and cancels the rest if any of it fails."""
    tasks = list(map(asyncio.ensure_future, work))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
