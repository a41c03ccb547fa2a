"""The mode `auto`: abstain, or send each hit in as an adapter or as text; check; try again."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from lorakiln.generation.request import GenerationRequest, GenerationResult, close_hits
from lorakiln.schemas.asking import ABSTENTION, Sampling, Why
from lorakiln.schemas.errors import DamagedError, LorakilnError
from lorakiln.schemas.records import Hit
from lorakiln.schemas.results import Citation, Usage
from lorakiln.serving.citations import excerpt
from lorakiln.serving.modes import HitUse, ModeOptions, ModeResult, Query, citations_in
from lorakiln.serving.snapshot import SnapshotView

if TYPE_CHECKING:
    from lorakiln.generation.generator import Adapters

log = logging.getLogger(__name__)

DOUBT = 1.5
"""Up to this multiple of `ask.min_relevance`, an answer without support becomes an abstention."""
ADAPTER_TIMEOUT = 5
"""Seconds that a question waits for its adapters."""


@dataclass
class _Progress:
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


_Try = tuple[_Progress, GenerationRequest, dict[int, Hit]]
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
        every = list(map(self._route_hits, queries))
        if active := [each for each in every if each.near]:
            fetched = self._fetch(active)
            self._try([each for p in active for each in self._first_tries(p)], fetched)
            again = [p for p in active if p.adapters and not any(cited for _, cited in p.tries)]
            self._try([each for p in again for each in self._retry(p)], None)
        return list(map(self._result, every))

    def _route_hits(self, query: Query) -> _Progress:
        progress, settings = _Progress(query), self.view.settings
        is_covered = query.relevance >= settings.min_relevance
        near = close_hits(dict(enumerate(query.hits))) if is_covered else {}
        for n, hit in enumerate(query.hits):
            progress.uses[n] = HitUse("unused", "outranked" if is_covered else "irrelevant")
            if n not in near:
                continue
            if hit.adapter is None:
                progress.as_text(n, hit.why_unbaked)
            elif hit.probe_recall is not None and hit.probe_recall < settings.min_probe_recall:
                progress.as_text(n, "failed-probes")
            else:
                progress.adapters[n] = hit
        return progress

    def _fetch(self, active: list[_Progress]) -> "Adapters":
        wanted = [(p, n, h.adapter) for p in active for n, h in p.adapters.items() if h.adapter]
        files, cache = [file for _, _, file in wanted], self.view.generator.adapters
        futures = cache.fetch(files, self.between_passes, ADAPTER_TIMEOUT * len(active))
        for progress, n, file in wanted:
            try:
                futures[file].result()
            except LorakilnError as error:
                if isinstance(error, DamagedError) and self.view.is_outdated():
                    raise  # it may have been erased, and then so has its text
                log.warning("read a passage as text, since %s", error)
                progress.as_text(n, "unloadable")
        return futures

    def _first_tries(self, progress: _Progress) -> list[_Try]:
        query, hits = progress.query, progress.adapters
        bare = self.options.request("parametric", replace(query, hits=[*hits.values()]))
        _, _, read = reading = self._reading(progress, progress.texts)
        for n in progress.texts.keys() - read.keys():
            progress.uses[n] = HitUse("unused", "too-long")
        return [each for each in ((progress, bare, hits), reading) if each[2]]

    def _retry(self, progress: _Progress) -> list[_Try]:
        """Makes the retry, which reads only the sentences that could be cited."""
        query = progress.query
        near = {
            n: replace(h, passage=excerpt(query.question, h.passage))
            for n, h in progress.near.items()
        }
        _, request, hits = self._reading(progress, near)
        if not self.view.generator.fits(request):
            return []
        for n in hits.keys() & progress.adapters.keys():
            weight = progress.uses[n].weight
            progress.uses[n] = HitUse("both" if weight else "text", "retried", weight)
        return [(progress, request, {n: query.hits[n] for n in hits})]

    def _reading(self, progress: _Progress, hits: dict[int, Hit]) -> _Try:
        """Makes a request with the best texts that fit, and at least one."""
        query, hits = progress.query, dict(sorted(hits.items()))
        while True:
            request = self.options.request("context", replace(query, hits=[*hits.values()]))
            if len(hits) < 2 or self.view.generator.fits(request):
                return progress, request, hits
            hits.popitem()

    def _try(self, tries: list[_Try], fetched: "Adapters | None") -> None:
        requests, on_text = [request for _, request, _ in tries], lambda text: self.between_passes()
        replies = self.view.generator.generate(
            requests, self.max_tokens, self.sampling, on_text, fetched
        )
        for (progress, request, hits), reply in zip(tries, replies, strict=True):
            if reply.overflow:
                progress.uses |= dict.fromkeys(hits, HitUse("unused", "too-long"))
            elif request.hits:
                weights = {n: w for n, w in zip(hits, reply.weights, strict=True) if w}
                progress.uses |= {n: HitUse("adapter", "baked", w) for n, w in weights.items()}
                hits = {n: hits[n] for n in weights}
            progress.tries.append((reply, citations_in(hits, request, reply)))

    def _result(self, progress: _Progress) -> ModeResult:
        """Picks the answer that the best hit supports, or without any support the last."""
        uses = [progress.uses[n] for n in range(len(progress.query.hits))]
        spent = sum(reply.usage.prompt_tokens for reply, _ in progress.tries)
        supported = [each for each in progress.tries if each[1]]
        is_doubtful = progress.query.relevance < DOUBT * self.view.settings.min_relevance
        if supported:
            reply, citations = min(supported, key=lambda each: each[1][0].source)
        elif not progress.tries or (is_doubtful and spent):
            abstention = GenerationResult(ABSTENTION, [], Usage(spent))
            return ModeResult(abstention, uses, [], abstained=True)
        else:
            reply, citations = min(reversed(progress.tries), key=lambda t: bool(t[0].overflow))
        usage = replace(reply.usage, prompt_tokens=spent)
        return ModeResult(replace(reply, usage=usage), uses, citations)
