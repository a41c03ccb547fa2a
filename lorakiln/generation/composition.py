"""Turns a request's rule into prompts, and their sequences back into one result."""

import math
from collections import abc, defaultdict
from dataclasses import replace
from itertools import dropwhile

import numpy as np

from lorakiln.generation.request import (
    GenerationRequest,
    GenerationResult,
    close_hits,
    one_per_adapter,
    weights_of,
)
from lorakiln.generation.scheduler import MAX_KV_TOKENS
from lorakiln.generation.sequence import Prompt, Sequence
from lorakiln.generation.slots import LoadedAdapter
from lorakiln.models.chat import Chat
from lorakiln.models.prompts import (
    label_token,
    locating_prompt,
    order_for_prompt,
    reading_prompt,
    reciting_prompt,
)
from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.results import Usage

MAX_ROUTING_TOKENS = 64
"""How much of a question `route` looks at."""
ANSWER_TOKENS = 256
"""Earlier turns give way until the answer has this much room."""
HISTORY_TOKENS = 1024
"""The earlier turns get at most this many, which bounds the work of one request."""


class Composition:
    def __init__(self, request: GenerationRequest, chat: Chat, context_length: int) -> None:
        self._request, self._chat = request, chat
        hits = one_per_adapter(dict(enumerate(request.hits)))
        hits = close_hits(hits) if request.rule == "route" else hits
        weights = zip(hits, weights_of([*hits.values()], request.rule), strict=True)
        self.shares = {n: weight for n, weight in weights if weight}
        """The weight of each adapter that is in the running, by the place of its hit."""
        self._limit = context_length
        if request.rule == "rag-token" and len(self.shares) > 1:  # each row holds the whole prompt
            self._limit = min(context_length, MAX_KV_TOKENS // len(self.shares))
        self._tokens = _trimmed_prompt(request, chat, self._limit)
        self.fits = len(self._tokens) < self._limit
        self.files = {n: file for n in self.shares if (file := hits[n].adapter)}
        self.loaded: dict[int, LoadedAdapter] = {}
        """The adapters of `files`, by the place of their hits."""

    def separate_routing_prompt(self) -> Prompt | None:
        """Returns the routing prompt, unless there is none or the answer can continue it."""
        if not (routing := self._routing_prompt()):
            return None
        is_prefix = self._tokens[: len(routing.tokens)] == routing.tokens
        return None if is_prefix and self._request.strength == 1 else routing

    def decide(self, row: int) -> None:
        self.shares = {list(self.shares)[row]: 1.0}

    def prompt(self, max_tokens: int, sampling: Sampling) -> Prompt:
        """Returns the answer's prompt, without adapters."""
        room = min(max_tokens, self._limit - len(self._tokens))
        allowed = [label_token(self._chat, label) for label in self._request.labels]
        return Prompt(self._tokens, [], room, bool(self._request.texts), sampling, allowed=allowed)

    def prompts(
        self,
        max_tokens: int,
        sampling: Sampling,
        tied: abc.Callable[[abc.Sequence[LoadedAdapter]], LoadedAdapter],
    ) -> list[Prompt]:
        request, shares, loaded = self._request, self.shares, self.loaded
        blank = self.prompt(max_tokens, sampling)
        if routing := self._routing_prompt():
            routed = replace(blank, rows=routing.rows, shares=routing.shares)
            return [replace(routed, routing_tokens=routing.routing_tokens)]
        alone = [[(loaded[n], request.strength)] for n in shares]
        match request.rule if len(shares) > 1 else None:
            case "rag-sequence":
                return [replace(blank, rows=[row]) for row in alone]
            case "rag-token":
                return [replace(blank, rows=alone, shares=[*shares.values()])]
            case "ties":
                row = [(tied([*loaded.values()]), request.strength)]
            case _:
                row = [(loaded[n], share * request.strength) for n, share in shares.items()]
        return [replace(blank, rows=[row])]

    def reply(self, seqs: abc.Sequence[Sequence]) -> GenerationResult:
        places = range(len(self._request.hits))
        if not self.fits:
            cause = (
                f"the prompt has {len(self._tokens)} tokens, and there is room for {self._limit}"
            )
            return GenerationResult("", [0.0 for _ in places], Usage(), overflow=cause)
        best = seqs[0] if len(seqs) == 1 else _likeliest(seqs, [*self.shares.values()])
        if best.prompt.routing_tokens:
            self.decide(best.live_rows[0])
        weights = [self.shares.get(n, 0.0) * self._request.strength for n in places]
        usage = Usage(len(self._tokens), len(best.output_tokens))
        return GenerationResult(best.text, weights, usage, best.truncated, logprob=best.logprob)

    def routing_prompt(self) -> Prompt | None:
        """Returns the question for each adapter to score. The right one finds it the likeliest."""
        if self._request.rule != "route" or len(self.shares) < 2:
            return None
        asking = self._chat.question_sample(self._request.question, MAX_ROUTING_TOKENS)
        scored, shares = range(asking.first_target, len(asking.tokens)), [*self.shares.values()]
        return Prompt([*asking.tokens], [], 0, shares=shares, routing_tokens=scored)

    def _routing_prompt(self) -> Prompt | None:
        routing = self.routing_prompt()
        return routing and replace(routing, rows=[[(self.loaded[n], 1.0)] for n in self.shares])


def _trimmed_prompt(request: GenerationRequest, chat: Chat, limit: int) -> list[int]:
    """Halves the earlier turns, keeping the latest, until there is room for an answer."""
    system = [each for each in request.history if each.role == "system"]
    turns = [each for each in request.history if each.role != "system"]
    bare = _prompt(replace(request, history=system), chat) if turns else []
    tokens = _prompt(request, chat)
    most = min(limit - min(ANSWER_TOKENS, limit // 4), len(bare) + HISTORY_TOKENS)
    while turns and len(tokens) > most:
        later = turns[(len(turns) + 1) // 2 :]
        turns = list(dropwhile(lambda each: each.role == "assistant", later))
        tokens = _prompt(replace(request, history=[*system, *turns]), chat)
    return tokens


def _prompt(request: GenerationRequest, chat: Chat) -> list[int]:
    if request.texts:
        texts = order_for_prompt(request.texts)
        tokens = reading_prompt(chat, request.question, texts, request.history)
        return tokens + (chat.text(request.prefill) if request.prefill else [])
    if request.recites:
        return reciting_prompt(chat, request.recites)
    if request.labels:
        return locating_prompt(chat, request.question)
    # The bare question, just as adapters saw questions in training.
    tokens = chat.prompt(request.question, request.history)
    return tokens + (chat.reply(request.prefill) if request.prefill else [])


def _likeliest(seqs: abc.Sequence[Sequence], shares: abc.Sequence[float]) -> Sequence:
    """Picks by RAG-Sequence's fast decoding: each adapter votes only for its own text."""
    votes: dict[str, float] = defaultdict(lambda: -math.inf)
    for seq, share in zip(seqs, shares, strict=True):
        votes[seq.text] = np.logaddexp(votes[seq.text], math.log(share) + seq.logprob)
    return max(seqs, key=lambda seq: votes[seq.text])
