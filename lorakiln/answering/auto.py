"""Routes each hit of `auto` to its adapter or its text, and answers where there is no reader."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from lorakiln.answering.citations import excerpt
from lorakiln.answering.modes import (
    HitUse,
    ModeOptions,
    ModeResult,
    Query,
    citations_in,
    likelihood,
)
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import (
    GenerationRequest,
    GenerationResult,
    close_hits,
    with_sharers,
)
from lorakiln.schemas.asking import ABSTENTION, Sampling, Why
from lorakiln.schemas.config import Ask
from lorakiln.schemas.errors import DamagedError, LorakilnError
from lorakiln.schemas.records import Hit
from lorakiln.schemas.results import Citation, Usage

if TYPE_CHECKING:
    from lorakiln.generation.generator import Adapters

log = logging.getLogger(__name__)

DOUBTFUL_RELEVANCE = 1.5
"""Up to this multiple of `ask.min_relevance`, an answer without support becomes an abstention."""
ADAPTER_TIMEOUT = 5
"""Seconds that a question waits for its adapters."""


@dataclass
class Routing:
    query: Query
    adapters: dict[int, Hit] = field(default_factory=dict)
    texts: dict[int, Hit] = field(default_factory=dict)
    uses: dict[int, HitUse] = field(default_factory=dict)
    tries: list[tuple[GenerationResult, list[Citation]]] = field(default_factory=list)

    @property
    def near(self) -> dict[int, Hit]:
        return dict(sorted((self.adapters | self.texts).items()))

    def as_text(self, n: int, reason: Why) -> None:
        self.adapters.pop(n, None)
        self.texts[n], self.uses[n] = self.query.hits[n], HitUse("text", reason)


def route_hits(query: Query, settings: Ask) -> Routing:
    routing = Routing(query)
    is_covered = query.relevance >= settings.min_relevance
    near = close_hits(dict(enumerate(query.hits))) if is_covered else {}
    for n, hit in enumerate(query.hits):
        routing.uses[n] = HitUse("unused", "outranked" if is_covered else "irrelevant")
        if n not in near:
            continue
        if hit.adapter is None:
            routing.as_text(n, hit.why_unbaked)
        elif hit.probe_recall is not None and hit.probe_recall < settings.min_probe_recall:
            routing.as_text(n, "failed-probes")
        else:
            routing.adapters[n] = hit
    return routing


def fetch_adapters(
    view: SnapshotView, active: list[Routing], between_passes: Callable[[], None]
) -> "Adapters":
    """Loads the trusted adapters. A hit whose adapter can't be loaded becomes a text."""
    wanted = [(p, n, h.adapter) for p in active for n, h in p.adapters.items() if h.adapter]
    files, cache = [file for _, _, file in wanted], view.generator.adapters
    futures = cache.fetch(files, between_passes, ADAPTER_TIMEOUT * len(active))
    for routing, n, file in wanted:
        try:
            futures[file].result()
        except LorakilnError as error:
            if isinstance(error, DamagedError) and view.is_outdated():
                raise  # it may have been erased, and then so has its text
            log.warning("read a passage as text, since %s", error)
            routing.as_text(n, "unloadable")
    return futures


def abstention(uses: list[HitUse], prompt_tokens: int, text: str = ABSTENTION) -> ModeResult:
    reply = GenerationResult(text, [], Usage(prompt_tokens))
    return ModeResult(reply, uses, [], abstained=True)


_Try = tuple[Routing, GenerationRequest, dict[int, Hit]]
"""A request for a question, with the hits that it draws on, by rank."""


@dataclass(frozen=True)
class Auto:
    view: SnapshotView
    options: ModeOptions
    max_tokens: int
    sampling: Sampling | None = None
    between_passes: Callable[[], None] = lambda: None

    def answer(self, queries: Sequence[Query]) -> list[ModeResult]:
        """Answers from adapters and from texts apart, as adapters do best with a bare question."""
        every = [route_hits(query, self.view.settings) for query in queries]
        if active := [each for each in every if each.near]:
            fetched = fetch_adapters(self.view, active, self.between_passes)
            self._try([each for p in active for each in self._first_tries(p)], fetched)
            again = [p for p in active if p.adapters and not any(cited for _, cited in p.tries)]
            self._try([each for p in again for each in self._retry(p)], None)
        return list(map(self._result, every))

    def _first_tries(self, routing: Routing) -> list[_Try]:
        query, hits = routing.query, routing.adapters
        bare = self.options.request("parametric", replace(query, hits=[*hits.values()]))
        _, _, read = reading = self._reading(routing, routing.texts)
        for n in routing.texts.keys() - read.keys():
            routing.uses[n] = HitUse("unused", "too-long")
        return [each for each in ((routing, bare, hits), reading) if each[2]]

    def _retry(self, routing: Routing) -> list[_Try]:
        """Makes the retry, which reads only the sentences that could be cited."""
        query = routing.query
        near = {
            n: replace(h, passage=excerpt(query.question, h.passage))
            for n, h in routing.near.items()
        }
        _, request, hits = self._reading(routing, near)
        if not self.view.generator.fits(request):
            return []
        for n in hits.keys() & routing.adapters.keys():
            weight = routing.uses[n].weight
            routing.uses[n] = HitUse("both" if weight else "text", "retried", weight)
        return [(routing, request, {n: query.hits[n] for n in hits})]

    def _reading(self, routing: Routing, hits: dict[int, Hit]) -> _Try:
        """Makes a request with the best texts that fit, and at least one."""
        query, hits = routing.query, dict(sorted(hits.items()))
        while True:
            request = self.options.request("context", replace(query, hits=[*hits.values()]))
            if len(hits) < 2 or self.view.generator.fits(request):
                return routing, request, hits
            hits.popitem()

    def _try(self, tries: list[_Try], fetched: "Adapters | None") -> None:
        requests, on_text = [request for _, request, _ in tries], lambda text: self.between_passes()
        replies = self.view.generator.generate(
            requests, self.max_tokens, self.sampling, on_text, fetched
        )
        for (routing, request, hits), reply in zip(tries, replies, strict=True):
            if reply.overflow:
                routing.uses |= dict.fromkeys(hits, HitUse("unused", "too-long"))
            elif request.hits:
                places = list(hits)
                used = with_sharers(request.hits, reply.weights)
                weights = {places[n]: weight for n, weight in used.items()}
                routing.uses |= {n: HitUse("adapter", "baked", w) for n, w in weights.items()}
                hits = {n: hits[n] for n in weights}
            routing.tries.append((reply, citations_in(hits, request, reply)))

    def _result(self, routing: Routing) -> ModeResult:
        """Picks the answer that the best hit supports, or without any support the last."""
        uses = [routing.uses[n] for n in range(len(routing.query.hits))]
        spent = sum(reply.usage.prompt_tokens for reply, _ in routing.tries)
        supported = [each for each in routing.tries if each[1]]
        is_doubtful = (
            routing.query.relevance < DOUBTFUL_RELEVANCE * self.view.settings.min_relevance
        )
        if supported:
            reply, citations = min(supported, key=lambda each: each[1][0].source)
        elif not routing.tries or (is_doubtful and spent):
            return abstention(uses, spent)
        else:
            reply, citations = min(reversed(routing.tries), key=lambda t: bool(t[0].overflow))
        usage = replace(reply.usage, prompt_tokens=spent)
        return ModeResult(
            replace(reply, usage=usage), uses, citations, confidence=likelihood(reply)
        )
