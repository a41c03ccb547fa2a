"""The mode `auto`: abstain, or send each hit in as an adapter or as text; check; try again."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from lorakiln.schemas.asking import ABSTENTION, Message, Sampling, Why
from lorakiln.schemas.errors import DamagedError, LorakilnError
from lorakiln.schemas.results import Citation, Usage
from lorakiln.serving.citing import excerpt
from lorakiln.serving.jobs import Choices, Hit, Job, Reply, rivals
from lorakiln.serving.outcomes import Outcome, Use, citations_in
from lorakiln.serving.reader import Reader

if TYPE_CHECKING:
    from lorakiln.serving.answerer import Adapters

log = logging.getLogger(__name__)

DOUBT = 1.5
"""Up to this multiple of `ask.min_relevance`, an answer without support becomes an abstention."""
PATIENCE = 5
"""Seconds that a question waits for its adapters."""


@dataclass(frozen=True)
class Case:
    question: str
    hits: Sequence[Hit]
    relevance: float
    history: Sequence[Message] = ()


@dataclass
class _Progress:
    case: Case
    adapters: dict[int, Hit] = field(default_factory=dict)
    texts: dict[int, Hit] = field(default_factory=dict)
    uses: dict[int, Use] = field(default_factory=dict)
    tries: list[tuple[Reply, list[Citation]]] = field(default_factory=list)

    @property
    def near(self) -> dict[int, Hit]:
        return dict(sorted((self.adapters | self.texts).items()))

    def as_text(self, n: int, reason: Why) -> None:
        self.adapters.pop(n, None)
        self.texts[n], self.uses[n] = self.case.hits[n], Use("text", reason)


@dataclass(frozen=True)
class Auto:
    reader: Reader
    choices: Choices
    max_tokens: int
    sampling: Sampling | None = None
    between_passes: Callable[[], None] = lambda: None

    def answer(self, cases: Sequence[Case]) -> list[Outcome]:
        """Adapters and texts answer apart: an adapter is at its best with the bare question."""
        every = list(map(self._triage, cases))
        if going := [each for each in every if each.near]:
            fetched = self._fetch(going)
            first = [(p, job, hits) for p in going for job, hits in self._first_jobs(p)]
            self._try(first, fetched)
            again = [p for p in going if p.adapters and not any(cited for _, cited in p.tries)]
            self._try([(p, job, hits) for p in again for job, hits in self._second_job(p)], None)
        return list(map(self._outcome, every))

    def _triage(self, case: Case) -> _Progress:
        progress, settings = _Progress(case), self.reader.settings
        is_covered = case.relevance >= settings.min_relevance
        near = rivals(dict(enumerate(case.hits))) if is_covered else {}
        for n, hit in enumerate(case.hits):
            progress.uses[n] = Use("unused", "outranked" if is_covered else "irrelevant")
            if n not in near:
                continue
            if hit.adapter is None:
                progress.as_text(n, hit.lack)
            elif hit.probe_recall is not None and hit.probe_recall < settings.min_probe_recall:
                progress.as_text(n, "failed-probes")
            else:
                progress.adapters[n] = hit
        return progress

    def _fetch(self, going: list[_Progress]) -> "Adapters":
        wanted = [(p, n, h.adapter) for p in going for n, h in p.adapters.items() if h.adapter]
        files, cache = [file for _, _, file in wanted], self.reader.answerer.adapters
        futures = cache.fetch(files, self.between_passes, PATIENCE * len(going))
        for progress, n, file in wanted:
            try:
                futures[file].result()
            except LorakilnError as error:
                if isinstance(error, DamagedError) and self.reader.is_outdated():
                    raise  # it may have been erased, and then so has its text
                log.warning("read a passage as text, since %s", error)
                progress.as_text(n, "unloadable")
        return futures

    def _first_jobs(self, progress: _Progress) -> list[tuple[Job, dict[int, Hit]]]:
        case, hits = progress.case, progress.adapters
        bare = self.choices.job("parametric", case.question, [*hits.values()], case.history)
        reading = self._reading(case, progress.texts)
        for n in progress.texts.keys() - reading[1].keys():
            progress.uses[n] = Use("unused", "too-long")
        return [(job, used) for job, used in ((bare, hits), reading) if used]

    def _second_job(self, progress: _Progress) -> list[tuple[Job, dict[int, Hit]]]:
        """Reading is what a retry costs, so it reads only what could be cited."""
        case = progress.case
        near = {
            n: replace(h, passage=excerpt(case.question, h.passage))
            for n, h in progress.near.items()
        }
        job, hits = self._reading(case, near)
        if not self.reader.answerer.fits(job):
            return []
        for n in hits.keys() & progress.adapters.keys():
            weight = progress.uses[n].weight
            progress.uses[n] = Use("both" if weight else "text", "retried", weight)
        return [(job, {n: case.hits[n] for n in hits})]

    def _reading(self, case: Case, hits: dict[int, Hit]) -> tuple[Job, dict[int, Hit]]:
        """With the best texts that fit, and at least one."""
        hits = dict(sorted(hits.items()))
        while True:
            job = self.choices.job("context", case.question, [*hits.values()], case.history)
            if len(hits) < 2 or self.reader.answerer.fits(job):
                return job, hits
            hits.popitem()

    def _try(
        self, tries: list[tuple[_Progress, Job, dict[int, Hit]]], fetched: "Adapters | None"
    ) -> None:
        jobs, watch = [job for _, job, _ in tries], lambda text: self.between_passes()
        replies = self.reader.answerer.answer(jobs, self.max_tokens, self.sampling, watch, fetched)
        for (progress, job, hits), reply in zip(tries, replies, strict=True):
            if reply.overflow:
                progress.uses |= dict.fromkeys(hits, Use("unused", "too-long"))
            elif job.hits:
                weights = {
                    n: weight for n, weight in zip(hits, reply.weights, strict=True) if weight
                }
                progress.uses |= {n: Use("adapter", "baked", w) for n, w in weights.items()}
                hits = {n: hits[n] for n in weights}
            progress.tries.append((reply, citations_in(hits, job, reply)))

    def _outcome(self, progress: _Progress) -> Outcome:
        """The answer that the best hit supports, or without any support the last."""
        uses = [progress.uses[n] for n in range(len(progress.case.hits))]
        spent = sum(reply.usage.prompt_tokens for reply, _ in progress.tries)
        supported = [each for each in progress.tries if each[1]]
        is_doubtful = progress.case.relevance < DOUBT * self.reader.settings.min_relevance
        if supported:
            reply, citations = min(supported, key=lambda each: each[1][0].source)
        elif not progress.tries or (is_doubtful and spent):
            return Outcome(Reply(ABSTENTION, [], Usage(spent)), uses, [], abstained=True)
        else:
            reply, citations = min(reversed(progress.tries), key=lambda t: bool(t[0].overflow))
        usage = replace(reply.usage, prompt_tokens=spent)
        return Outcome(replace(reply, usage=usage), uses, citations)
